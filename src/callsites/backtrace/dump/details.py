"""The frames of a dump's stack, with what its registers and memory add to them."""

from callsites.backtrace.dump.arguments import arguments_of
from callsites.backtrace.dump.call_chain import Span, bridge_stack, span_stack
from callsites.backtrace.dump.slots import slots_of
from callsites.backtrace.frames import frames_at
from callsites.backtrace.gap.bridge import Bridges
from callsites.backtrace.options import Options
from callsites.backtrace.places import Place
from callsites.backtrace.threads import as_trampoline, is_trampoline
from callsites.model.frames import Frame, Gap
from callsites.process.memory import Process


class WalkedFrames:
    def __init__(self, process: Process, bridges: Bridges, options: Options) -> None:
        self._process = process
        self._bridges = bridges
        self._options = options

    def segments(self, places: list[Place]) -> list[list[Frame | Gap]]:
        """For each frame of the walk: it, and all that stands between it and its caller."""
        if self._options.args or self._options.slots:
            spans = span_stack(places, self._bridges, self._process)
            # Outermost first, so that each frame finds its caller's arguments worked out.
            return [self._segment(places, n, spans[n]) for n in reversed(range(len(places)))][::-1]
        segments: list[list[Frame | Gap]] = []
        repeated: dict[object, list[Frame | Gap]] = {}
        for depth, bridge in enumerate(bridge_stack(places, self._bridges, self._process)):
            place = places[depth]
            key = (place.address, place.is_caller, place.frame.found_by, id(bridge))
            if key not in repeated:
                repeated[key] = self._segment(places, depth, Span(bridge))
            segments.append(repeated[key])
        return segments

    def _segment(self, places: list[Place], depth: int, span: Span) -> list[Frame | Gap]:
        space, program, explain = self._process.space, self._bridges.program, self._options.explain
        frames = frames_at(places[depth], span.bridge, space, program, explain)
        # One activation, or None, for each frame or gap that is not an inlined call.
        activations = iter([span.activation, *span.erased])
        for number, frame in enumerate(frames):
            activation = None if frame.kind == "inlined" else next(activations, None)
            if isinstance(frame, Frame):
                if self._options.args and activation and activation.body.function.subprogram:
                    frame = frame._replace(args=arguments_of(activation, self._options.strings))
                is_physical = frame.kind == "physical"
                frames[number] = self._with_walk(frame, places, depth) if is_physical else frame
        return as_trampoline(frames) if is_trampoline(places[depth]) else frames

    def _with_walk(self, frame: Frame, places: list[Place], depth: int) -> Frame:
        walked = places[depth].frame
        if walked.state is None:
            return frame
        caller = places[depth + 1].frame.state if depth + 1 < len(places) else None
        slots = slots_of(self._process, walked.state, caller) if self._options.slots else None
        return frame._replace(found_by=walked.found_by.value, slots=slots)
