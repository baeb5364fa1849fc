"""What both command lines read and print."""

import argparse
import re
import sys
from dataclasses import fields
from typing import Any, NoReturn, get_args

from .errors import BadInput
from .messages import Material, json_line
from .request import (
    SIZE_RANGE,
    STEP_PRESETS,
    ImageFormat,
    Precision,
    Preset,
    Request,
    Sampler,
    Tile,
)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hint = (
            "Put a prompt of several words in quotes. "
            if re.match(r"unrecognized arguments: \w", message)
            else ""
        )
        raise BadInput(
            f"{message[:1].upper()}{message[1:200]}.", f"{hint}See `{self.prog} --help`."
        )


MAKERS = {
    "generate": "make materials",
    "vary": "make variations of a material or a texture set",
    "repaint": "make part of a material anew, under a mask",
    "refine": "make a material larger, with new detail",
}
BATCH_HELP = "make the materials of a sheet of prompts, or those still missing"
SOURCE_HELP = "a material's folder, or a texture set's"


def add_request_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    presets = ", ".join(map(str, STEP_PRESETS))
    add = parser.add_argument
    if command not in ("generate", "batch"):
        parser.set_defaults(edit=command)
        add("source", metavar="FOLDER", help=SOURCE_HELP)
        add("--strength", metavar="near|far|X", help="how much may change, up to 1")
    if command == "repaint":
        add("--mask", metavar="FILE", required=True, help="white where the material should change")
    if command != "batch":
        add("text", nargs="?", help='the material in words, such as "red brick wall"')
    add("--image", metavar="FILE", help="a picture of the material, alone or with the text")
    add(
        "--image-weight",
        type=float,
        metavar="X",
        help="the picture's share beside text, 0 to 1 (default: 0.5)",
    )
    add("--negative", metavar="TEXT", help="what to steer away from")
    if command != "repaint":
        default = {"vary": "the source's", "refine": "twice the source's"}.get(
            command, "the sample size"
        )
        add(
            "--size",
            metavar="N|WxH",
            help=f"size of the maps, up to {SIZE_RANGE[1]} (default: {default})",
        )
    add(
        "--sample-size",
        metavar="N|WxH",
        help="size that the model samples at, in multiples of 64 (default: 512)",
    )
    add("--seed", type=int, metavar="N", help="default: random")
    add("--count", type=int, metavar="N", help="make N materials, from consecutive seeds")
    add(
        "--steps",
        type=int,
        metavar="N",
        help=f"{presets} are the presets for lcm (default: the model's; ddim: 50)",
    )
    add(
        "--guidance",
        type=float,
        metavar="X",
        help="how closely to follow the prompt (default: the model's)",
    )
    add("--sampler", choices=get_args(Sampler), help="default: lcm")
    add("--tile", choices=get_args(Tile), help="the axes that tile (default: xy)")


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", help="where the new folders go (default: in the data folder)"
    )
    parser.add_argument(
        "--json", action="store_true", help="print a line of JSON per material, instead of its path"
    )


def add_batch_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Any field of a request may be a column. The options above fill the cells that are empty."
    )
    parser.add_argument(
        "sheet", metavar="FILE", help="a prompt per line, or CSV, TSV or JSON with columns"
    )
    parser.add_argument("--check", action="store_true", help="check the rows, and make nothing")
    parser.add_argument(
        "--skip-bad", action="store_true", help="make the good rows even if others are refused"
    )
    add_request_arguments(parser, "batch")
    add_model_arguments(parser)
    add_output_arguments(parser)


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="FOLDER", help=SOURCE_HELP)
    parser.add_argument("--preset", default="gltf", choices=get_args(Preset))
    parser.add_argument(
        "--format", default="png", choices=get_args(ImageFormat), help="height is always 16-bit PNG"
    )
    parser.add_argument(
        "--out", metavar="DIR", default=".", help="where the new folder goes (default: here)"
    )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        help=(
            "starter, published, a folder or a hub id (default: "
            "published once downloaded, else starter)"
        ),
    )
    add("--device", default="auto", help="auto, cpu, cuda, cuda:N, xpu or mps")
    add("--precision", default="auto", choices=get_args(Precision))


def request_options(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {field.name: getattr(arguments, field.name, None) for field in fields(Request)}
    return {name: value for name, value in given.items() if value is not None}


def print_material(material: Material, as_json: bool, **more: object) -> None:
    print(
        json_line(material.to_json() | more) if as_json else f"{material.folder}\n",
        end="",
        flush=True,
    )


class ProgressLog:
    """A line on stderr for each stage and each tenth of the job."""

    def __init__(self) -> None:
        self.logged: tuple[str, int] | None = None

    def __call__(self, stage: str, fraction: float) -> None:
        if self.logged != (position := (stage, int(fraction * 10))):
            self.logged = position
            print(f"{stage} {fraction:.0%}", file=sys.stderr, flush=True)
