"""The built wheel works outside the checkout, and ships the hook that the stock worker needs."""

import site
import subprocess
import sys
import zipfile

from helpers import BIN_DIRECTORY, REPOSITORY_ROOT, SINGLE_ROUND_FLAGS

# The files that distopt reads as data. An export copies the runtime's and the scripts' source.
DATA_FILE_PATTERNS = [
    "runtime/**/*.py",
    "export/scripts/*.py",
    "export/*.jinja",
    "reporting/html/**/*.html",
    "reporting/html/static/**/*.*",
    "samplers/portfolio.json",
]


def assert_wheel_ships_data_files(wheel_path):
    with zipfile.ZipFile(wheel_path) as wheel:
        shipped_names = set(wheel.namelist())
    expected_names = {"distopt_hook.start", "distopt_hook.pth", "distopt/py.typed"}
    for pattern in DATA_FILE_PATTERNS:
        paths = list(REPOSITORY_ROOT.glob(f"distopt/{pattern}"))
        assert paths, f"no file matches {pattern}"
        expected_names.update(path.relative_to(REPOSITORY_ROOT).as_posix() for path in paths)
    assert expected_names - shipped_names == set()


def test_the_wheel_serves_a_stock_worker(cluster, table, tmp_path):
    def run_uv(*arguments):
        subprocess.run([BIN_DIRECTORY / "uv", "--quiet", *arguments], check=True)

    cluster.environment.pop("PYTHONPATH", None)  # it would shadow the installed wheel
    run_uv("build", "--wheel", "--out-dir", tmp_path, REPOSITORY_ROOT)
    (wheel_path,) = tmp_path.glob("*.whl")
    assert_wheel_ships_data_files(wheel_path)
    run_uv("venv", "--python", sys.executable, tmp_path / "venv")
    run_uv("pip", "install", "--python", tmp_path / "venv", "--no-deps", wheel_path)
    # Reuse this environment's dependencies. Python skips the .pth files of a directory added so.
    (site_packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    python, distopt = (tmp_path / "venv/bin" / name for name in ("python", "distopt"))
    assert (
        str(site_packages)
        in cluster.run("-c", "import distopt; print(distopt)", program=python).out()
    )

    cluster.start(
        BIN_DIRECTORY / "hyperopt-mongo-worker",
        "--mongo",
        "DISTOPT_MONGO",
        "--no-subprocesses",
        program=python,
    )
    cluster.run(
        "submit", table, "--target", "y", "--trials", 2, *SINGLE_ROUND_FLAGS, program=distopt
    )
    cluster.run("export", "--out", "model", program=distopt)
    cluster.run("report", "--html", "report.html", program=distopt)
    assert (tmp_path / "model/train.py").exists()
