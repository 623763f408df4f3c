"""Images, videos and cameras in; results and recordings out."""
