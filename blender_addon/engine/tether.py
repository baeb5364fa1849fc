"""A program that runs its arguments, and kills them when its stdin closes.

uv would otherwise outlive a Blender that is killed, and go on installing under the feet of the next
one.
"""

import os
import subprocess
import sys
import threading


def main() -> None:
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)

    def watch() -> None:
        sys.stdin.buffer.read()
        child.kill()

    threading.Thread(target=watch, daemon=True).start()
    os._exit(child.wait())


if __name__ == "__main__":
    main()
