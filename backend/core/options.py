"""What both command lines read and print."""

import argparse
import re
import sys
from argparse import ArgumentParser
from dataclasses import fields
from functools import partial
from typing import Any, NoReturn, get_args

from .errors import BadInput
from .messages import Material, json_line
from .operations import GENERATE, Operation
from .request import (
    MASK_AMOUNT,
    SIZE_RANGE,
    STEP_PRESETS,
    Detail,
    ImageFormat,
    Precision,
    Preset,
    Request,
    Sampler,
    Tile,
)

BATCH_HELP = "make the materials of a sheet of prompts, or those still missing"
COLOR_HELP = "the average base colour, such as '#8A6F4D'"
TILE_HELP = "the axes that tile (default: xy)"
SOURCE_HELP = "a material's folder, or a texture set's folder or zip, or one of its maps"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        remedy = f"See `{self.prog} --help`."
        if re.match(r"unrecognized arguments: \w", message):
            remedy = f"Put a prompt of several words in quotes. {remedy}"
        raise BadInput(f"{message[:1].upper()}{message[1:200]}.", remedy)


def add_option(parser: ArgumentParser, flag: str, value: str, help: str, **more: Any) -> None:
    parser.add_argument(flag, metavar=value, help=help, **more)


def add_switch(parser: ArgumentParser, flag: str, help: str) -> None:
    parser.add_argument(flag, action="store_true", help=help)


def add_request_arguments(parser: ArgumentParser, operation: Operation) -> None:
    add = partial(add_option, parser)
    if operation is not GENERATE:
        parser.set_defaults(edit=operation.name)
    if "photo" in operation.needs:
        _add_photo_settings(parser, operation.default_size)
        return
    if "source" in operation.needs:
        add("source", "FOLDER", SOURCE_HELP)
        add("--strength", "near|far|X", "how much may change, up to 1")
    if "mask" in operation.needs:
        where = "the low or high parts, or a picture that is white where it should change"
        add("--mask", "low|high|FILE", where, required=True)
        share = f"the share of the area that low or high covers (default: {MASK_AMOUNT})"
        add("--mask-amount", "X", share, type=float)
    add("text", "text", 'the material in words, such as "red brick wall"', nargs="?")
    _add_settings(parser, operation.default_size)


def _add_photo_settings(parser: ArgumentParser, default_size: str) -> None:
    add = partial(add_option, parser)
    add("image", "FILE", "a photograph of a flat surface")
    where = "of a rectangle on it, in pixels, clockwise from the top left"
    add("--corners", "X,Y", where, nargs=4)
    add("--size", "N|WxH", f"size of the maps, up to {SIZE_RANGE[1]} (default: {default_size})")
    add("--color", "HEX", COLOR_HELP)
    parser.add_argument("--tile", choices=get_args(Tile), help=TILE_HELP)


def _add_settings(parser: ArgumentParser, default_size: str) -> None:
    add = partial(add_option, parser)
    add("--image", "FILE", "a picture of the material, alone or with the text")
    add("--image-weight", "X", "the picture's share beside text, 0 to 1 (default: 0.5)", type=float)
    add("--negative", "TEXT", "what to steer away from")
    add("--color", "HEX", COLOR_HELP)
    if default_size:
        add("--size", "N|WxH", f"size of the maps, up to {SIZE_RANGE[1]} (default: {default_size})")
    origin = "what draws the detail of a large size (default: auto)"
    parser.add_argument("--detail", choices=get_args(Detail), help=origin)
    add("--detail-amount", "X", "how much grain that adds, 0 to 2 (default: 1)", type=float)
    add("--sample-size", "N|WxH", "size to sample at, in multiples of 64 (default: 512)")
    add("--seed", "N", "default: random", type=int)
    add("--count", "N", "make N materials, from consecutive seeds", type=int)
    presets = f"{', '.join(map(str, STEP_PRESETS))} are the presets for lcm"
    add("--steps", "N", f"{presets} (default: the model's; ddim: 50)", type=int)
    add("--guidance", "X", "how closely to follow the prompt (default: the model's)", type=float)
    parser.add_argument("--sampler", choices=get_args(Sampler), help="default: lcm")
    parser.add_argument("--tile", choices=get_args(Tile), help=TILE_HELP)


def add_output_arguments(parser: ArgumentParser) -> None:
    add_option(parser, "--out", "DIR", "where the new folders go (default: in the data folder)")
    add_switch(parser, "--json", "print a line of JSON per material, instead of its path")


def add_batch_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Any field of a request may be a column. The options above fill empty cells."
    add_option(parser, "sheet", "FILE", "a prompt per line, or CSV, TSV, XLSX or JSON with columns")
    add_switch(parser, "--check", "check the rows, and make nothing")
    add_switch(parser, "--skip-bad", "make the good rows even if others are refused")
    _add_settings(parser, GENERATE.default_size)
    add_model_arguments(parser)
    add_output_arguments(parser)


def add_export_arguments(parser: ArgumentParser) -> None:
    add_option(parser, "source", "FOLDER", SOURCE_HELP)
    parser.add_argument("--preset", default="gltf", choices=get_args(Preset))
    height = "height is always 16-bit PNG"
    parser.add_argument("--format", default="png", choices=get_args(ImageFormat), help=height)
    add_option(parser, "--out", "DIR", "where the new folder goes (default: here)", default=".")


def add_model_arguments(parser: ArgumentParser) -> None:
    default = "default: published once downloaded, else starter"
    parser.add_argument("--model", help=f"starter, published, a folder or a hub id ({default})")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N, xpu or mps")
    parser.add_argument("--precision", default="auto", choices=get_args(Precision))


def request_options(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {field.name: getattr(arguments, field.name, None) for field in fields(Request)}
    return {name: value for name, value in given.items() if value is not None}


def print_material(material: Material, as_json: bool, **more: object) -> None:
    line = json_line(material.to_json() | more) if as_json else f"{material.folder}\n"
    print(line, end="", flush=True)


class ProgressLog:
    """A line on stderr for each stage and each tenth of the job."""

    def __init__(self) -> None:
        self.logged: tuple[str, int] | None = None

    def __call__(self, stage: str, fraction: float) -> None:
        position = stage, int(fraction * 10)
        if position != self.logged:
            self.logged = position
            print(f"{stage} {fraction:.0%}", file=sys.stderr, flush=True)
