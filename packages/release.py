"""Package one build of dynaport for this machine's platform. Nothing is published.

steps:
  wheel          a wheel, which auditwheel tags with the glibc that the program needs
  npm            a package with the program, and the main package that depends on it
  image          an OCI image archive; needs root, and Debian's mmdebstrap and umoci
  cargo-install  checks that `cargo install --git` of the last commit runs the sample

The default is wheel, npm and image.
"""

import argparse
import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

PACKAGES = Path(__file__).resolve().parent
ROOT = PACKAGES.parent
# Each machine's name to npm and to OCI.
ARCHITECTURES = {"x86_64": ("x64", "amd64"), "aarch64": ("arm64", "arm64")}
DEBIAN = "bookworm"
USER = 10001
NOTICE_FILE = re.compile(r"(licen[cs]e|copying|notice|eula)", re.IGNORECASE)


@dataclass(frozen=True)
class Release:
    binary: Path
    version: str
    licences: list[Path]
    out: Path


def run(*command: str | Path, cwd: Path = ROOT, **variables: str) -> str:
    # A developer's own settings could aim the sample at real tables.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DYNAPORT_")}
    done = subprocess.run(command, cwd=cwd, env=environment | variables, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        sys.exit(f"{done.stdout}error: this failed: {shlex.join(map(str, command))}")
    return done.stdout


def copy(files: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copy(file, folder)


def copy_binary(release: Release, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(release.binary, folder / "dynaport")
    (folder / "dynaport").chmod(0o755)


def build() -> Path:
    cargo = ["cargo", "build", "--release", "--locked", "--bin", "dynaport"]
    messages = map(json.loads, run(*cargo, "--message-format=json-render-diagnostics").splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def third_party_notices() -> str:
    """The licences of the crates in the program, which ask to be passed on with it."""
    tree = run("cargo", "tree", "--locked", "--package=dynaport", "--edges=normal", "--prefix=none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = run("cargo", "metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple")
    crates = []
    users: dict[str, set[str]] = {}
    for crate in json.loads(metadata)["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
            crates.append(f"{crate['name']} {crate['version']}: {crate['license']}\n")
            # The C libraries that some crates bundle have their own licences, further down.
            for file in sorted(Path(crate["manifest_path"]).parent.rglob("*")):
                if NOTICE_FILE.match(file.name) and file.suffix != ".rs" and file.is_file():
                    users.setdefault(file.read_text("utf-8", "replace").strip(), set()).add(crate["name"])
    texts = [f"\n===== {', '.join(sorted(names))} =====\n\n{text}\n" for text, names in users.items()]
    return "".join(["dynaport is built from these crates. Their notices follow.\n\n", *crates, *texts])


def make_wheel(release: Release, stage: Path) -> None:
    shutil.copytree(PACKAGES / "python", stage)
    copy([PACKAGES / "README.md", *release.licences], stage)
    copy([PACKAGES / "supervise.sh"], stage / "dynaport")
    copy_binary(release, stage / "bin")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=stage, RELEASE_VERSION=release.version)
    (untagged,) = stage.glob("dist/*.whl")
    # With no patcher, a program that needs a library beyond manylinux's is refused instead of being changed.
    run(sys.executable, "-m", "auditwheel", "repair", "--patcher=none", "-w", release.out, untagged)


def make_npm(release: Release, stage: Path) -> None:
    def pack(folder: Path, manifest: dict[str, object]) -> None:
        (folder / "package.json").write_text(json.dumps(manifest, indent=2) + "\n")
        npm = ["npm", "pack", "--offline", "--loglevel=error", f"--cache={stage / 'cache'}"]
        run(*npm, f"--pack-destination={release.out}", cwd=folder)

    main = json.loads((PACKAGES / "npm/package.json").read_text()) | {"version": release.version}
    cpu, _ = ARCHITECTURES[platform.machine()]
    copy(release.licences, stage / "platform")
    copy_binary(release, stage / "platform/bin")
    manifest = {
        "name": f"@dynaport/linux-{cpu}",
        "version": release.version,
        "description": f"The dynaport program for Linux on {cpu}",
        "license": main["license"],
        "os": ["linux"],
        "cpu": [cpu],
        "libc": ["glibc"],
        # Yarn would otherwise keep it in a zip file, where it cannot be run.
        "preferUnplugged": True,
    }
    pack(stage / "platform", manifest)

    # Only the platforms that exist are named: `npm ci` refuses a lock file that lacks one.
    cpus = [cpu for cpu, _ in ARCHITECTURES.values()]
    built = [cpu for cpu in cpus if (release.out / f"dynaport-linux-{cpu}-{release.version}.tgz").exists()]
    main["optionalDependencies"] = {f"@dynaport/linux-{cpu}": release.version for cpu in built}
    shutil.copytree(PACKAGES / "npm", stage / "main")
    copy([PACKAGES / "README.md", PACKAGES / "supervise.sh", ROOT / "LICENSE"], stage / "main")
    pack(stage / "main", main)


def make_image(release: Release, stage: Path) -> None:
    """The Dockerfile describes the same image for a Docker engine. Keep their settings alike."""
    _, architecture = ARCHITECTURES[platform.machine()]
    base, layout, files = stage / "base.tar", stage / "layout", stage / "files"
    image = f"{layout}:{release.version}"
    copy_binary(release, files / "usr/local/bin")
    copy(release.licences, files / "usr/local/share/doc/dynaport")
    run(
        "mmdebstrap",
        "--variant=essential",
        "--include=ca-certificates,libgcc-s1,passwd",
        f'--customize-hook=chroot "$1" useradd --uid {USER} --create-home dynaport',
        f"--customize-hook=sync-in {shlex.quote(str(files / 'usr/local'))} /usr/local",
        # This fails if the program needs a later glibc than the image has.
        '--customize-hook=chroot "$1" /usr/local/bin/dynaport --version',
        # mmdebstrap copies these from the machine that builds.
        '--customize-hook=rm -f "$1/etc/hostname" "$1/etc/resolv.conf"',
        DEBIAN,
        base,
    )
    run("umoci", "init", "--layout", layout)
    run("umoci", "new", "--image", image)
    run("umoci", "raw", "add-layer", "--image", image, base)
    settings = [
        f"--architecture={architecture}",
        f"--config.user={USER}",
        "--config.workingdir=/home/dynaport",
        "--config.env=PATH=/usr/local/bin:/usr/bin:/bin",
        "--config.env=DYNAPORT_LOG=json",
        "--config.entrypoint=dynaport",
        "--config.cmd=serve",
        f"--config.label=org.opencontainers.image.version={release.version}",
    ]
    run("umoci", "config", "--image", image, *settings)
    run("umoci", "gc", "--layout", layout)
    with tarfile.open(
        release.out / f"dynaport-{release.version}-linux-{architecture}.oci.tar", "w"
    ) as archive:
        for entry in sorted(layout.iterdir()):
            archive.add(entry, entry.name)


def check_cargo_install(stage: Path) -> None:
    commit = run("git", "rev-parse", "HEAD").strip()
    # The repository has other packages with programs, so cargo needs the name.
    run("cargo", "install", "--locked", "--git", ROOT.as_uri(), "--rev", commit, "--root", stage, "dynaport")
    sample = ROOT / "examples/extend"
    run(stage / "bin/dynaport", "migrate", sample / "dump", "--workload", sample / "profile.json", cwd=stage)
    print(f"cargo installs {commit:.10}, and it migrates the sample")


def write_checksums(out: Path) -> None:
    with (out / "SHA256SUMS").open("w") as sums:
        for file in sorted(filter(Path.is_file, out.glob("dynaport-*"))):
            sums.write(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n")
            print(file)


MAKERS = {"wheel": make_wheel, "npm": make_npm, "image": make_image}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/release", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", default=list(MAKERS))
    parser.add_argument("--binary", type=Path, metavar="PATH", help="package this build instead of compiling")
    parser.add_argument("--out", type=Path, metavar="DIR", default=ROOT / "dist", help="by default, dist")
    arguments = parser.parse_args()

    # All that can be refused is refused before the long build.
    if unknown := set(arguments.steps) - {*MAKERS, "cargo-install"}:
        parser.error(f"there is no step {min(unknown)}; the steps are {', '.join(MAKERS)} and cargo-install")
    if arguments.binary and not (arguments.binary.is_file() and os.access(arguments.binary, os.X_OK)):
        parser.error(f"{arguments.binary} is not a program")
    is_supported = platform.libc_ver()[0] == "glibc" and platform.machine() in ARCHITECTURES
    if MAKERS.keys() & arguments.steps and not is_supported:
        parser.error(f"the packages are made on Linux with glibc, for {' or '.join(ARCHITECTURES)}")
    can_make_image = os.geteuid() == 0 and shutil.which("mmdebstrap") and shutil.which("umoci")
    if "image" in arguments.steps and not can_make_image:
        parser.error("the image needs root, mmdebstrap and umoci; without it, run scripts/release wheel npm")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # What is staged here keeps its mode in the packages, where every user must be able to read it.
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="dynaport-release-") as folder:
        stage = Path(folder)
        if steps := [step for step in MAKERS if step in arguments.steps]:
            binary = (arguments.binary or build()).resolve()
            version = re.fullmatch(r"dynaport (\S+)\n", run(binary, "--version"))
            if not version:
                sys.exit(f"error: {binary} is not a build of dynaport")
            notices = stage / "THIRD-PARTY-NOTICES"
            notices.write_text(third_party_notices(), "utf-8")
            release = Release(binary, version[1], [ROOT / "LICENSE", notices], arguments.out.resolve())
            release.out.mkdir(parents=True, exist_ok=True)
            for step in steps:
                MAKERS[step](release, stage / step)
            write_checksums(release.out)
        if "cargo-install" in arguments.steps:
            check_cargo_install(stage / "cargo")


if __name__ == "__main__":
    main()
