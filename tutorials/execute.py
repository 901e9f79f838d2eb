"""Run the tutorials and store their outputs in place: ``python tutorials/execute.py [NOTEBOOK ...]``."""

import argparse
import base64
import io
import sys
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient
from PIL import Image

WIDEST_PICTURE = 1000


def shrink(png: str) -> str:
    """A picture no wider than a page, in a palette of 128 colours."""
    picture = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    picture.thumbnail((WIDEST_PICTURE, picture.height))
    file = io.BytesIO()
    picture.quantize(128, Image.Quantize.FASTOCTREE).save(file, "png", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def execute(path: Path, kernel: AsyncKernelManager) -> None:
    """Run one notebook. Its notices and progress bars go to the terminal, since they can hold local paths."""
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = NotebookClient(notebook, km=kernel, record_timing=False)
    client.execute()
    client.kc.stop_channels()
    del notebook.cells[0]
    for count, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
        sys.stderr.writelines(output.text for output in cell.outputs if output.get("name") == "stderr")
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        cell.execution_count = count
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
            if "image/png" in output.get("data", ()):
                output.data["image/png"] = shrink(output.data["image/png"])
    nbformat.write(notebook, path)
    print(f"{path.name}: {path.stat().st_size // 1000} kB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(Path(__file__).parent.glob("*.ipynb")))
    paths = parser.parse_args().notebooks
    # One kernel serves all, so that the libraries are imported and compiled once.
    manager = AsyncKernelManager()
    try:
        for notebook_path in paths:
            execute(notebook_path, manager)
    finally:
        if manager.has_kernel:
            run_sync(manager.shutdown_kernel)()
