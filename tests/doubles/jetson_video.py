"""Stand-ins for a Jetson's GStreamer elements, made of the real GStreamer's software ones.

Their "hardware memory" is ordinary memory under NVIDIA's caps. The converter really scales. The names, defaults and
the moment at which properties are read follow NVIDIA's gstnvvconv.c and gstv4l2videodec.c.
"""

import contextlib
import functools
import types

from yolo_edge.video.captures.gst_basics import load

HARDWARE = "video/x-raw(memory:NVMM)"
_DECODER_RANK = 256 + 11  # above every software decoder
_ENCODED = "video/x-h264,stream-format=byte-stream,alignment=au; video/x-h265,stream-format=byte-stream,alignment=au"

# What the elements saw, and what the decoder is made of. `installed` starts it afresh.
board = types.SimpleNamespace()


def _on_caps(pad, handle):
    gst = load()

    def on_event(pad, probe):
        if probe.get_event().type == gst.EventType.CAPS:
            handle(pad.get_parent_element(), probe.get_event().parse_caps())
        return gst.PadProbeReturn.OK

    pad.add_probe(gst.PadProbeType.EVENT_DOWNSTREAM, on_event)


def _relabel(pad, probe):
    """Pass buffers on unchanged, under the kind of caps that the source pad declares."""
    gst, source_pad = load(), pad.get_parent_element().get_static_pad("src")
    if probe.type & gst.PadProbeType.BUFFER:
        source_pad.push(probe.get_buffer())
    elif probe.get_event().type == gst.EventType.CAPS:
        fields = probe.get_event().parse_caps().to_string().partition(",")[2]
        caps = gst.Caps.from_string(f"{source_pad.get_pad_template_caps().to_string()},{fields}")
        source_pad.push_event(gst.Event.new_caps(caps))
    else:
        return gst.PadProbeReturn.OK
    return gst.PadProbeReturn.DROP


def _fill(container, *descriptions):
    """Link these elements between the container's pads, and return them."""
    gst = load()
    elements = list(map(gst.parse_launch, descriptions))
    for element in elements:
        container.add(element)
    for earlier, later in zip(elements, elements[1:]):
        assert earlier.link(later)
    for name, element in (("sink", elements[0]), ("src", elements[-1])):
        template = container.templates[name]
        container.add_pad(gst.GhostPad.new_from_template(name, element.get_static_pad(name), template))
    return elements


def _declared(element_class, kind, sink_caps, source_caps):
    gst = load()
    element_class.set_metadata(element_class.__name__, kind, "A stand-in", "yolo-edge")
    element_class.templates = {}  # While a subclass's `__init__` runs, GStreamer knows only its parent's.
    for name, direction, caps in (("sink", "SINK", sink_caps), ("src", "SRC", source_caps)):
        direction, caps = getattr(gst.PadDirection, direction), gst.Caps.from_string(caps)
        element_class.templates[name] = gst.PadTemplate.new(name, direction, gst.PadPresence.ALWAYS, caps)
        element_class.add_pad_template(element_class.templates[name])
    return element_class


@functools.lru_cache(maxsize=None)
def _classes():
    """A GObject type can be defined only once in a process."""
    gst = load()
    from gi.repository import GObject

    class Relabeller(gst.Element):
        def __init__(self):
            super().__init__()
            for name in ("sink", "src"):
                self.add_pad(gst.Pad.new_from_template(self.templates[name], name))
            self.get_static_pad("sink").add_probe(gst.PadProbeType.DATA_DOWNSTREAM, _relabel)

    class ToHardware(Relabeller):
        """Makes any source look like a hardware decoder."""

    class FromHardware(Relabeller):
        """Lets software elements read such a source."""

    class Converter(gst.Bin):
        interpolation_method = GObject.Property(type=int, minimum=0, maximum=5, default=0)

        def __init__(self):
            super().__init__()
            _, scaler, last = _fill(self, "fromhardware", "videoscale", "videoconvert")
            self.bind_property("interpolation-method", scaler, "method", GObject.BindingFlags.SYNC_CREATE)
            _on_caps(last.get_static_pad("src"), _note_output)

    class PlainDecoder(gst.Bin):
        """As a build that has neither low-latency property."""

        def __init__(self):
            super().__init__()
            first, *_ = _fill(self, *board.decoder_elements, "tohardware")
            _on_caps(first.get_static_pad("sink"), _note_properties)

    class Decoder(PlainDecoder):
        disable_dpb = GObject.Property(type=bool, default=False)
        enable_max_performance = GObject.Property(type=bool, default=False)

    decoder = "Codec/Decoder/Video", _ENCODED, HARDWARE
    return types.SimpleNamespace(
        to_hardware=_declared(ToHardware, "Filter/Video", "video/x-raw", HARDWARE),
        from_hardware=_declared(FromHardware, "Filter/Video", HARDWARE, "video/x-raw"),
        converter=_declared(Converter, "Filter/Converter/Video/Scaler", HARDWARE, "video/x-raw"),
        plain_decoder=_declared(PlainDecoder, *decoder),
        decoder=_declared(Decoder, *decoder),
    )


def _note_output(element, caps):
    layout = caps.get_structure(0)
    size = layout.get_int("width")[1], layout.get_int("height")[1]
    board.outputs.append((layout.get_string("format"), *size))
    board.filters.append(element.get_parent().get_property("interpolation-method"))


def _note_properties(element, _):
    """The real decoder hands them to its driver when it takes caps, so any later change is lost."""
    decoder, names = element.get_parent(), ("enable-max-performance", "disable-dpb")
    board.settings.append({name for name in names if decoder.find_property(name) and decoder.get_property(name)})


@contextlib.contextmanager
def installed(decoder_elements=None, has_properties=True):
    """Register nvvidconv and `tohardware`. With elements to decode with, register nvv4l2decoder too."""
    gst, classes = load(), _classes()
    vars(board).update(outputs=[], filters=[], settings=[], decoder_elements=decoder_elements)
    elements = {
        "tohardware": (0, classes.to_hardware),
        "fromhardware": (0, classes.from_hardware),
        "nvvidconv": (0, classes.converter),
    }
    if decoder_elements:
        elements["nvv4l2decoder"] = _DECODER_RANK, classes.decoder if has_properties else classes.plain_decoder
    for name, (rank, element_class) in elements.items():
        assert gst.Element.register(None, name, rank, element_class)
    try:
        yield board
    finally:
        for name in elements:
            gst.Registry.get().remove_feature(gst.ElementFactory.find(name))
