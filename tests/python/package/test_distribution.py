"""What the installed package holds, and what importing it costs."""

import ctypes
import importlib.metadata
import re
from pathlib import Path

import moeops
from moeops import _native
from package_support import run_python

ROOT = Path(__file__).parents[3]
HEADERS = "".join(path.read_text() for path in (ROOT / "include/moeops").glob("*.h"))


def test_the_version_is_that_of_the_headers():
    assert f'#define MOE_VERSION "{moeops.__version__}"' in HEADERS
    assert importlib.metadata.version("moeops") == moeops.__version__


def test_every_op_is_there():
    ops = re.findall(r"^MOE_CXX_OVERLOAD\((\w+)\)", HEADERS, re.MULTILINE)
    assert len(ops) >= 14
    assert {op.removeprefix("moe_") for op in ops} <= set(moeops.__all__)


def test_the_wheel_holds_only_the_package_and_the_plugin():
    files = importlib.metadata.files("moeops")
    folders = {"moeops", f"moeops-{moeops.__version__}.dist-info"}
    outside = {file.name for file in files if file.parts[0] not in folders}
    assert outside == {"moeops", "moeops-llama", "libggml-moeops.so"}
    # Beside each other, they are found under any scheme, such as that of pip's --target.
    assert (
        len(
            {file.parent for file in files if file.name in outside and file.parts[0] not in folders}
        )
        == 1
    )
    others = {file.name for file in files if file.parts[0] == "moeops" and ".py" not in file.name}
    assert others == {"py.typed", "_native.abi3.so"}
    assert not Path(moeops.__file__).is_relative_to(ROOT / "python")


def test_the_library_inside_is_not_exported():
    extension = ctypes.CDLL(_native.__file__)
    assert hasattr(extension, "PyInit__native")
    assert not hasattr(extension, "moe_layer")


def test_numpy_users_import_nothing_optional():
    script = """
        import sys, numpy, moeops
        moeops.dequantize(moeops.quantize(numpy.ones((2, 32), "float32"), "q8_0"))
        print([name for name in ("torch", "ml_dtypes", "transformers") if name in sys.modules])
    """
    assert run_python(script) == "[]"


def test_the_manual_runs():
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert examples
    run_python("\n".join(examples))
