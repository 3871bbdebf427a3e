"""Runs the cells of a Python context, on Python 3.8 or later. language.h and scanner.h give the protocol."""
from __future__ import annotations

import _thread
import ast
import builtins
import io
import linecache
import os
import signal
import sys
import types

TYPE_CHECKING = False  # Importing typing would slow every start.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

PAYLOAD_SIZE = 4000
COROUTINE_FLAG = 0x80
FORMATS = {
    "html": "text/html", "markdown": "text/markdown", "svg": "image/svg+xml", "png": "image/png", "jpeg": "image/jpeg",
    "pdf": "application/pdf", "latex": "text/latex", "json": "application/json", "javascript": "application/javascript",
}
BINARY_FORMATS = ("png", "jpeg", "pdf")


class Host:
    """Has its own copies of the streams, since a cell may close or redirect the standard ones."""

    def __init__(self) -> None:
        self.start = b"\xff" + os.environ.pop("GLOVEBOX_TOKEN").encode()
        self.input, self.output, self.errors = os.dup(0), os.dup(1), os.dup(2)
        self.lock = _thread.allocate_lock()
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)

    def strings(self) -> Iterator[bytes]:
        pending = bytearray()
        while block := os.read(self.input, 1 << 16):
            *ends, rest = block.split(b"\0")
            for end in ends:
                yield bytes(pending + end)
                pending.clear()
            pending += rest

    def note(self, letter: bytes, payload: bytes = b"", stream: int | None = None) -> None:
        stream = stream or self.output
        os.set_blocking(stream, True)  # A child may have changed that for all of us.
        os.write(stream, b"%b%b%04d%b" % (self.start, letter, len(payload), payload))

    def record(self, letter: bytes, fields: dict[str, str]) -> None:
        flush_streams()
        with self.lock:
            self.note(b"N")
            for name, text in fields.items():
                self.note(b"F", name.encode())
                content = text.encode(errors="backslashreplace")
                for at in range(0, len(content), PAYLOAD_SIZE):
                    self.note(b"A", content[at:at + PAYLOAD_SIZE])
            self.note(letter)


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            if stream:
                stream.flush()
        except Exception:  # The cell closed or replaced it.
            pass


def is_figure(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ()))


def draw(figure: Any) -> bytes:
    """Also closes it, so that it shows only once."""
    image = io.BytesIO()
    try:
        figure.savefig(image, format="png", bbox_inches="tight")
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(figure)
    return image.getvalue()


def ask(value: object, method: str, **arguments: object) -> Any:
    """Calls one of Jupyter's display methods. The type is asked, because some objects claim every attribute."""
    if not hasattr(type(value), method):
        return None
    try:
        answer = getattr(value, method)(**arguments)
    except Exception as error:
        if not isinstance(error, NotImplementedError):
            print(f"{type(value).__name__}.{method} failed: {error!r}", file=sys.stderr)
        return None
    return answer[0] if isinstance(answer, tuple) and answer else answer


def encode(name: str, content: object) -> str:
    if name == "json":
        import json
        return json.dumps(content, default=str)
    if not isinstance(content, bytes):
        return "".join(str(content).split()) if name in BINARY_FORMATS else str(content)
    if name in BINARY_FORMATS:
        import binascii
        return binascii.b2a_base64(content, newline=False).decode()
    return content.decode(errors="replace")


def represent(value: object) -> dict[str, str]:
    fields = {"text": repr(value)}
    if is_figure(value):
        return {**fields, "png": encode("png", draw(value))}
    bundle = ask(value, "_repr_mimebundle_", include=None, exclude=None)
    for name, media_type in FORMATS.items():
        content = bundle.get(media_type) if isinstance(bundle, dict) else None
        if content is None:
            content = ask(value, f"_repr_{name}_")
        if content is not None:
            fields[name] = encode(name, content)
    return fields


def display(*values: object, **options: object) -> None:
    """Shows each value as a result of the cell."""
    for value in values:
        host.record(b"R", represent(value))


def show_figures(*arguments: object, **options: object) -> None:
    """Shows the open figures as results of the cell."""
    pyplot: Any = sys.modules.get("matplotlib.pyplot")
    for number in pyplot.get_fignums() if hasattr(pyplot, "get_fignums") else ():
        figure = pyplot.figure(number)
        if figure.axes or figure.images or figure.texts or figure.artists:
            display(figure)
        pyplot.close(figure)


def adapt_pyplot(pyplot: Any) -> None:
    pyplot.show = show_figures
    pyplot.Figure.show = lambda figure, warn=True: display(figure)


def adapt_ipython(module: Any) -> None:
    module.display = display


class Adapter:
    """An import hook that sends what some modules would show on a screen to the host instead."""
    ADAPTATIONS: dict[str, Callable[[Any], None]] = {
        "matplotlib.pyplot": adapt_pyplot, "IPython.display": adapt_ipython,
    }

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in self.ADAPTATIONS:
            return None
        from importlib.machinery import PathFinder
        spec: Any = PathFinder.find_spec(name, path)
        if spec:
            load = spec.loader.exec_module

            def load_and_adapt(module: types.ModuleType) -> None:
                load(module)
                if module.__name__ == name:
                    self.ADAPTATIONS[name](module)

            spec.loader.exec_module = load_and_adapt
        return spec


def run_escape(line: str) -> None:
    """Runs `!command`, or one of the few IPython magics that notebooks often begin with."""
    import shlex
    import subprocess
    magic, _, rest = line.partition(" ")
    if magic == "%cd":
        os.chdir(os.path.expanduser(rest.strip() or "~"))
    elif magic == "%pip":
        run_escape(f"!{shlex.quote(sys.executable)} -m pip {rest}")
    elif line.startswith("!"):
        flush_streams()
        subprocess.run(line[1:], shell=True, executable="/bin/bash" if os.path.exists("/bin/bash") else None)
    elif magic != "%matplotlib":
        raise SyntaxError(f"{magic} is not offered; there are !command, %cd, %pip and %matplotlib")


def parse(code: str, name: str) -> ast.Module:
    """Only a line that Python refuses can be an escape, so strings and continued lines stay as they are."""
    lines = io.StringIO(code, newline=None).readlines()
    linecache.cache[name] = (len(code), None, lines.copy(), name)
    while True:
        try:
            tree: ast.Module = compile("".join(lines), name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
            return tree
        except SyntaxError as error:
            at = (error.lineno or 0) - 1
            if not 0 <= at < len(lines) or not lines[at].lstrip().startswith(("!", "%")):
                raise
            indent = lines[at][:-len(lines[at].lstrip())]
            lines[at] = f"{indent}__escape__({lines[at].strip()!r})\n"


def hide_driver(trace: types.TracebackType | None) -> types.TracebackType | None:
    """Keeps the frames from the cell's first to the last that is not ours."""
    frames: list[types.TracebackType] = []
    while trace:
        file = trace.tb_frame.f_code.co_filename
        if file.startswith("<cell") or (frames and file != "<driver>"):
            frames.append(trace)
        trace = trace.tb_next
    for frame in reversed(frames):
        trace = types.TracebackType(trace, frame.tb_frame, frame.tb_lasti, frame.tb_lineno)
    return trace


def describe_error(error: BaseException) -> dict[str, str]:
    try:
        value = str(error)
    except Exception:
        value = "<str() failed>"
    try:
        import traceback
        lines = traceback.format_exception(type(error), error, hide_driver(error.__traceback__))
    except Exception:  # Such as a file of the user's that hides a standard module.
        lines = [f"{type(error).__name__}: {value}\n"]
    return {"name": type(error).__name__, "value": value, "traceback": "".join(lines)}


class Context:
    def __init__(self) -> None:
        self.own_module = sys.modules["__main__"]
        sys.modules["__main__"] = types.ModuleType("__main__")
        self.names = vars(sys.modules["__main__"])
        self.names["__builtins__"] = builtins
        self.pid = os.getpid()
        self.loop: Any = None
        self.is_running = False
        self.is_starting_loop = self.was_interrupted = False

    def interrupt(self, number: int, frame: object) -> None:
        if self.is_starting_loop:
            self.was_interrupted = True
        elif self.is_running:
            raise KeyboardInterrupt

    def loop_started(self) -> None:
        self.is_starting_loop = False
        if self.was_interrupted:
            raise KeyboardInterrupt

    def wait_for(self, coroutine: Any) -> object:
        """An interruption waits until the loop runs, since a half-made loop would complain in a later cell."""
        task = None
        self.was_interrupted, self.is_starting_loop = False, True
        try:
            import asyncio
            if not self.loop or self.loop.is_closed():
                self.loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self.loop)
            self.loop.call_soon(self.loop_started)
            task = self.loop.create_task(coroutine)
            return self.loop.run_until_complete(task)
        finally:
            self.is_starting_loop = False
            if task:
                task.cancel()

    def evaluate(self, tree: ast.Module | ast.Expression, name: str) -> object:
        mode = "exec" if isinstance(tree, ast.Module) else "eval"
        compiled = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(compiled, self.names)
        return self.wait_for(value) if compiled.co_flags & COROUTINE_FLAG else value

    def execute(self, code: str, name: str) -> None:
        host.note(b"B")
        tree = parse(code, name)
        last = tree.body[-1] if tree.body else None
        if isinstance(last, ast.Expr):
            tree.body.pop()
        self.evaluate(tree, name)
        value = self.evaluate(ast.Expression(last.value), name) if isinstance(last, ast.Expr) else None
        if value is not None and not code.rstrip().endswith(";") and os.getpid() == self.pid:
            vars(builtins)["_"] = value
            host.record(b"V", represent(value))

    def attempt(self, step: Callable[[], None]) -> BaseException | None:
        failure = None
        try:
            try:
                self.is_running = True
                step()
            finally:
                self.is_running = False
        except BaseException as error:
            failure = error
        if os.getpid() != self.pid:  # The cell forked, and this is the child.
            flush_streams()
            status = failure.code if isinstance(failure, SystemExit) else failure
            os._exit(status if isinstance(status, int) else status is not None)
        return failure

    def run(self, number: str, variables: dict[bytes, bytes], code: str) -> None:
        earlier = {name: os.environb.get(name) for name in variables}
        os.environb.update(variables)
        failures = [self.attempt(lambda: self.execute(code, f"<cell {number}>")), self.attempt(show_figures)]
        for failure in failures:
            if failure is not None:
                host.record(b"X", describe_error(failure))
                break
        for name, value in earlier.items():
            if value is None:
                os.environb.pop(name, None)
            else:
                os.environb[name] = value
        flush_streams()
        host.note(b"E")
        host.note(b"E", stream=host.errors)


def serve() -> None:
    context = Context()
    signal.signal(signal.SIGINT, context.interrupt)
    sys.stdout, sys.stderr = (open(fd, "w", 1, "utf-8", "backslashreplace", closefd=False) for fd in (1, 2))
    sys.argv = [""]
    sys.path.insert(0, "")
    sys.meta_path.insert(0, Adapter())
    # The usual exit() closes standard input first.
    vars(builtins).update(display=display, __escape__=run_escape, exit=sys.exit, quit=sys.exit)
    strings = host.strings()
    for number in strings:
        variables = dict(entry.partition(b"=")[::2] for entry in iter(strings.__next__, b""))
        context.run(number.decode(), variables, next(strings).decode().lstrip("\ufeff"))


host = Host()
serve()
