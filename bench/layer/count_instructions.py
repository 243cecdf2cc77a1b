"""count_instructions.py QEMU [OPTION...] moeops-instructions FORMAT ROWS packed|in-place

Prints the instructions that one projection runs for each 64 weights, from qemu's log.
"""

import subprocess
import sys

WEIGHTS = 768 * 2048


def count(qemu: str, arguments: list[str]) -> int:
    """qemu lists a block's instructions as it translates it, and its address at each run."""
    command = [qemu, "-d", "in_asm,exec,nochain", *arguments]
    lengths: dict[str, int] = {}
    listed = marks = total = 0
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or ():
            if line.startswith("Trace"):
                block = line.split()[2]
                if listed:
                    lengths[block], listed = listed, 0
                marks += line.endswith(" count_mark\n")
                total += lengths[block] if marks == 1 else 0
            elif line.startswith("0x"):
                # The bytes of a long instruction go on in a line without a mnemonic.
                listed += any(len(word) > 2 for word in line.split()[1:]) or " or " in line
            elif line.startswith("moeops-"):
                print(line, end="", file=sys.stderr)
    if process.returncode or marks != 2:
        sys.exit("The projection did not finish.")
    return total


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    print(f"{count(sys.argv[1], sys.argv[2:]) * 64 / WEIGHTS:.1f}")
