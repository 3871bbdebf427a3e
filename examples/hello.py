"""Shows a script the world it runs in. Try: scripts/try examples/hello.py"""
import os
from pathlib import Path

system = os.uname()
processes = [entry for entry in os.listdir("/proc") if entry.isdigit()]
print(f"Hello from {system.nodename}, which runs {system.sysname} {system.release}.")
print(f"I am user {os.getuid()} in {os.getcwd()}, and I see {len(processes)} running process(es).")
print(f"/home holds {os.listdir('/home')}.")

note = Path("/usr/hello.txt")
note.write_text("This file exists only inside the sandbox, and only for this run.")
print(f"{note}: {note.read_text()}")
