"""Runs programs as a user does, to their end or until a signal stops them."""

import fcntl
import os
import subprocess


def run(*words, status=0, stdin=None, cwd=None, env=None, text=True):
    """The finished process, which must have ended with `status`. `env` adds to the environment."""
    words = [word if isinstance(word, bytes) else str(word) for word in words]
    env = os.environ | (env or {})
    result = subprocess.run(words, input=stdin, capture_output=True, cwd=cwd, env=env, timeout=900)
    printed = (result.stdout + result.stderr).decode(errors="replace")
    assert result.returncode == status, f"{words} ended with {result.returncode}:\n{printed}"
    if text:
        # Not subprocess's text mode, which would turn a carriage return into a newline.
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    return result


def stop(command, out, number, epoch):
    """Signals a training once it reports an epoch; gives the exit status and the rest of stderr."""
    words = [*command, "--out", out, "--resume"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, bufsize=0) as process:
        # The progress lines fill so small a pipe, so the run cannot end before the signal.
        fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)
        assert any(line.startswith(f"epoch {epoch}/".encode()) for line in process.stderr)
        process.send_signal(number)
        rest = process.stderr.read().decode()
    return process.returncode, rest
