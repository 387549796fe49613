"""Which frames the text joins with their neighbours."""

from callsites.model.frames import Backtrace, Frame, Thread
from callsites.render.outlined import without_outlined


def test_an_erased_function_stays_when_its_own_part_is_inlined_into_it():
    frames = [
        Frame("physical", 1, "wake"),
        Frame("inlined", 2, "split"),
        Frame("tail_call", 2, "split"),
        Frame("physical", 3, "main"),
    ]
    shown = without_outlined(Backtrace("log", [Thread(1, None, False, frames)], []))
    assert shown.threads[0].frames == frames
