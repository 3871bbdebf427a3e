"""Builds the tars, OCI layouts and `docker save` files that the image tests import, and looks into the results."""
import gzip
import hashlib
import io
import json
import os
import tarfile

from sandbox import output

MTIME = 1_000_000_000
# A tiny image has no programs, so it borrows the host's.
TOOLCHAIN = ["--mount", "/usr:/usr"]

DUMP = """
import hashlib, json, os, stat
def dump(top):
    found, numbers = {}, {}
    for path in sorted(os.path.join(at, name) for at, folders, files in os.walk(top) for name in folders + files):
        status = os.lstat(path)
        item = {"mode": stat.filemode(status.st_mode), "owner": [status.st_uid, status.st_gid],
                "mtime": status.st_mtime_ns, "links": status.st_nlink, "device": status.st_rdev,
                "first name": numbers.setdefault(status.st_ino, path),
                "xattrs": {name: os.getxattr(path, name, follow_symlinks=False).hex()
                           for name in os.listxattr(path, follow_symlinks=False)}}
        if stat.S_ISLNK(status.st_mode):
            item["holds"] = os.readlink(path)
        if stat.S_ISREG(status.st_mode):
            data = open(path, "rb").read()
            item["holds"] = data.decode("latin1") if len(data) < 100 else hashlib.sha256(data).hexdigest()
        found[os.path.relpath(path, top)] = item
    print(json.dumps(found))
"""


def entry(name, data=b"", kind=tarfile.REGTYPE, **fields):
    member = tarfile.TarInfo(name)
    data = data.encode() if isinstance(data, str) else data
    member.type, member.size, member.mtime = kind, len(data), MTIME
    member.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    for field, value in fields.items():
        setattr(member, field, value)
    return member, data


def folder(name, **fields):
    return entry(name, kind=tarfile.DIRTYPE, **fields)


def symlink(name, target):
    return entry(name, kind=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return entry(name, kind=tarfile.LNKTYPE, linkname=target)


def tar(*entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for member, data in entries:
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


LINKS_TO_USR = [symlink(name, f"usr/{name}") for name in ("bin", "lib", "lib64")]


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def configuration(layers, settings=None, architecture="amd64"):
    return json.dumps({"architecture": architecture, "os": "linux", "config": settings or {},
                       "rootfs": {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}}).encode()


def oci_layout(layers, settings=None, config=None):
    """The files of a layout, by path. Like a registry's, its image is one of several platforms."""
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(kind, data, **more):
        data = data if isinstance(data, bytes) else json.dumps({"schemaVersion": 2, **data}).encode()
        files["blobs/sha256/" + digest(data)[7:]] = data
        return {"mediaType": "application/vnd.oci.image." + kind, "digest": digest(data), "size": len(data), **more}

    def image(architecture, own_config, own_layers):
        manifest = {"config": blob("config.v1+json", own_config),
                    "layers": [blob("layer.v1.tar+gzip", gzip.compress(layer, mtime=0)) for layer in own_layers]}
        return blob("manifest.v1+json", manifest, platform={"architecture": architecture, "os": "linux"})

    other = [tar(entry("arm"))]
    index = blob("index.v1+json", {"manifests": [image("arm64", configuration(other, None, "arm64"), other),
                                                 image("amd64", config or configuration(layers, settings), layers)]})
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [index]}).encode()
    return files


def docker_save(layers, settings=None):
    config = configuration(layers, settings)
    files = {f"{number}/layer.tar": layer for number, layer in enumerate(layers)}
    manifest = [{"Config": digest(config)[7:] + ".json", "RepoTags": ["tiny:latest"], "Layers": list(files)}]
    return {**files, manifest[0]["Config"]: config, "manifest.json": json.dumps(manifest).encode()}


def tar_of_files(files):
    return tar(*(entry(name, data) for name, data in files.items()))


def write_files(box, name, files):
    for path, data in files.items():
        box.write(f"{name}/{path}", data)
    return name


def import_tar(box, name, *entries):
    output(box.cli("image", "import", name, box.write("source.tar", tar(*LINKS_TO_USR, *entries))))


def inspect(box, image, *options, code="", top="/data", **given):
    """Runs Python code in the image, and then describes every file below top, by relative path."""
    return json.loads(output(box.python(f"{DUMP}\n{code}\ndump({top!r})", "--image", image, *TOOLCHAIN, *options,
                                        **given)))


def contents(box, image, *options, **given):
    return {path: item.get("holds") for path, item in inspect(box, image, *options, **given).items()}


def store(box):
    return box.folder / ".local/share/glovebox/images"


def litter(box):
    """What the store holds besides names and their images."""
    found = set(os.listdir(store(box)))
    names = {name for name in found if not name.startswith(".")}
    return found - names - {os.readlink(store(box) / name) for name in names}
