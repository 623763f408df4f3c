from yolo_edge.cli.plugins import main

main()
