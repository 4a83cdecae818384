"""./run on a made-up system: PATH holds basic tools and stand-ins that record their calls."""

import shutil
import subprocess

import pytest

BASIC_TOOLS = ["bash", "cat", "cut", "dirname", "env", "grep", "realpath", "sha256sum", "xargs"]


class System:
    def __init__(self, clone, home):
        self.clone = clone
        self.home = home
        self.bin = home / "bin"
        self.log = home / "calls"
        self.bin.mkdir()
        self.log.touch()
        for tool in BASIC_TOOLS:
            (self.bin / tool).symlink_to(shutil.which(tool))
        for tool in ("cmake", "ninja", "ctest", "apt-get"):
            self.fake(tool, f"echo {tool} says hello")
        self.fake("sudo", '"$@"')
        self.fake("id", "echo 0")
        self.lack_header("none")
        self.fake("mnist_qat", 'echo "$PWD"; exit "${STATUS:-0}"', clone / "build/release/bin")

    def fake(self, name, body, folder=None):
        path = (folder or self.bin) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        record = f'(IFS="|"; echo "{name}|$*") >>"{self.log}"'
        path.write_text(f"#!/usr/bin/env bash\n{record}\n{body}\n")
        path.chmod(0o755)

    def lack_header(self, header):
        self.fake("c++", f"! grep -F '<{header}>'")

    def remove(self, tool):
        (self.bin / tool).unlink()

    def calls(self, tool):
        calls = [line.split("|") for line in self.log.read_text().splitlines()]
        return [args for name, *args in calls if name == tool]

    def run(self, *args, **env):
        env |= {"PATH": str(self.bin), "HOME": str(self.home)}
        return subprocess.run(
            [self.clone / "run", *args], cwd=self.home, env=env, capture_output=True, text=True
        )


@pytest.fixture
def system(clone, tmp_path):
    return System(clone, tmp_path)


@pytest.mark.parametrize("flag", ["help", "-h", "--help"])
def test_help_lists_every_command(system, flag):
    result = system.run(flag)
    assert result.returncode == 0
    for command in ("mnist", "firmware", "test", "build", "data", "bench", "interop", "lint"):
        assert f"\n  {command} " in result.stdout


@pytest.mark.parametrize("line", ["", "train", "build now", "data here", "bench", "bench nothing"])
def test_wrong_usage_exits_with_2_before_any_work(system, line):
    result = system.run(*line.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("error: ")
    assert system.log.read_text() == ""


def test_mnist_runs_in_the_callers_folder_and_owns_stdout(system):
    result = system.run("mnist", "--out", "my results")
    assert result.returncode == 0, result.stderr
    assert system.calls("mnist_qat") == [["--out", "my results"]]
    assert result.stdout == f"{system.home}\n"
    assert "cmake says hello" in result.stderr
    assert system.calls("apt-get") == []


def test_mnist_passes_on_the_exit_status(system):
    assert system.run("mnist", STATUS="2").returncode == 2


@pytest.mark.parametrize("failing_call", ["--preset", "--build"])
def test_a_failed_build_runs_nothing(system, failing_call):
    system.fake("cmake", f"[[ $1 != {failing_call} ]] || exit 2")
    assert system.run("mnist").returncode == 1
    assert system.calls("mnist_qat") == []


def test_failing_tests_fail_the_run(system):
    system.fake("ctest", "exit 8")
    assert system.run("test", "-R", "conv").returncode == 1
    assert system.calls("ctest") == [["--preset", "release", "-R", "conv"]]


def test_a_configured_build_is_configured_again_only_for_extra_flags(system):
    (system.clone / "build/release/build.ninja").touch()
    system.run("build")
    system.run("build", STEPGRAD_CMAKE_ARGS="-DA=1 '-DB=two words'")
    programs = ["examples/all", "tools/all", "bench/all"]
    assert system.calls("cmake") == [
        ["--build", "--preset", "release", "--target", *programs],
        ["--preset", "release", "-DA=1", "-DB=two words"],
        ["--build", "--preset", "release", "--target", *programs],
    ]


@pytest.mark.parametrize(("user", "sudo_calls"), [(0, 0), (1000, 2)])
def test_missing_packages_are_announced_then_installed(system, user, sudo_calls):
    system.fake("id", f"echo {user}")
    system.remove("ninja")
    system.lack_header("hwy/highway.h")
    result = system.run("build")
    assert (result.returncode, result.stdout) == (0, "")
    assert result.stderr.startswith("Installing missing packages: ninja-build libhwy-dev\n")
    assert system.calls("apt-get")[-1][-2:] == ["ninja-build", "libhwy-dev"]
    assert len(system.calls("sudo")) == sudo_calls


def test_a_failed_install_stops_the_run(system):
    system.remove("ninja")
    system.fake("apt-get", "exit 100")
    result = system.run("build")
    assert result.returncode == 1
    assert "could not install ninja-build" in result.stderr
    assert system.calls("cmake") == []


def test_without_sudo_the_command_for_root_is_shown(system):
    system.fake("id", "echo 1000")
    system.remove("sudo")
    system.remove("ninja")
    result = system.run("build")
    assert result.returncode == 1
    assert "apt-get install ninja-build" in result.stderr
    assert system.calls("apt-get") == []


def test_other_systems_are_told_what_is_missing(system):
    system.remove("apt-get")
    assert system.run("build").returncode == 0
    system.lack_header("zlib.h")
    result = system.run("build")
    assert result.returncode == 1
    assert "zlib.h" in result.stderr
    assert "highway" not in result.stderr


def test_a_missing_micromamba_is_named(system):
    system.fake("some.py", "", system.clone / "bench")
    (system.clone / "tests/interop").mkdir(parents=True)
    (system.clone / "tests/interop/environment.yml").touch()
    result = system.run("bench", "some")
    assert result.returncode == 1
    assert "needs micromamba" in result.stderr
