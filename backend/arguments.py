"""The command-line form of a request. Standard library only: the add-on carries a copy."""

import argparse
from dataclasses import fields
from typing import Any, NoReturn, get_args

from .protocol import STEP_PRESETS, BadInput, Precision, Request, Sampler, Tile


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message[:1].upper()}{message[1:200]}.", f"See `{self.prog} --help`.")


def add_request_arguments(parser: argparse.ArgumentParser) -> None:
    presets = ", ".join(map(str, STEP_PRESETS))
    add = parser.add_argument
    add("text", nargs="?", help='the material in words, such as "red brick wall"')
    add("--image", metavar="FILE", help="a picture of the material, alone or with the text")
    add("--image-weight", type=float, metavar="X", help="the picture's share beside text, 0 to 1 (default: 0.5)")
    add("--negative", metavar="TEXT", help="what to steer away from")
    add("--size", metavar="N|WxH", help="size of the maps (default: the sample size)")
    add("--sample-size", metavar="N|WxH", help="size that the model samples at, in multiples of 64 (default: 512)")
    add("--seed", type=int, metavar="N", help="default: random")
    add("--count", type=int, metavar="N", help="make N materials, from consecutive seeds")
    add("--steps", type=int, metavar="N", help=f"{presets} are the presets for lcm (default: the model's; ddim: 50)")
    add("--guidance", type=float, metavar="X", help="how closely to follow the prompt (default: the model's)")
    add("--sampler", choices=get_args(Sampler), help="default: lcm")
    add("--tile", choices=get_args(Tile), help="the axes that tile (default: xy)")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", help="starter, published, a folder or a hub id (default: published once downloaded, else starter)")
    add("--device", default="auto", help="auto, cpu, cuda, cuda:N, xpu or mps")
    add("--precision", default="auto", choices=get_args(Precision))


def request_options(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {field.name: getattr(arguments, field.name) for field in fields(Request)}
    return {name: value for name, value in given.items() if value is not None}
