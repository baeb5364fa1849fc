"""The training commands' arguments, apart from their packages, which may not be installed."""

from argparse import ArgumentParser
from typing import Any, get_args

from ..core.options import add_model_arguments
from ..core.request import Precision

PRESETS = ("paper", "starter", "starter-continued", "photo", "detail", "smoke")
MANY: dict[str, Any] = {"action": "append", "default": []}
MATERIALS = (
    "a folder of texture sets or of MatSynth's parquet files, "
    "or matsynth or matsynth:test for the hub's"
)


def add_training_commands(commands: Any) -> dict[str, ArgumentParser]:
    train = commands.add_parser("train", help="train or fine-tune a model, or continue a run")
    textures = commands.add_parser("textures", help="draw unannotated textures with SDXL")
    evaluate = commands.add_parser("evaluate", help="score a model, and make its contact sheet")
    _add_train_arguments(train)
    _add_textures_arguments(textures)
    _add_evaluate_arguments(evaluate)
    return {"train": train, "textures": textures, "evaluate": evaluate}


def _add_train_arguments(train: ArgumentParser) -> None:
    add = train.add_argument
    add("folder", metavar="RUN", help="the run's folder: a new one, or one to continue")
    add("--preset", choices=PRESETS, help="default: paper, or starter with --from such a model")
    add("--materials", metavar="SOURCE", help=MATERIALS, **MANY)
    add("--textures", metavar="FOLDER", help="tiling pictures without maps, for stage 5", **MANY)
    add("--from", dest="start", metavar="MODEL", help="the model to fine-tune")
    add("--stage", metavar="NAME", help="only this stage, such as diffusion", **MANY)
    add("--set", metavar="[SECTION.]NAME=VALUE", help="change a setting of run.json", **MANY)
    add("--device", default="auto", choices=("auto", "cpu"))
    add("--precision", default="auto", choices=get_args(Precision))


def _add_textures_arguments(textures: ArgumentParser) -> None:
    add = textures.add_argument
    add("out", metavar="FOLDER")
    add("--sdxl", default="stabilityai/stable-diffusion-xl-base-1.0", help="a hub id or a folder")
    add("--count", type=int, default=4000, help="default: 4000, which is 20 for each prompt")
    add("--size", type=int, default=1024)
    add("--steps", type=int, default=30)
    add("--device", default="auto")


def _add_evaluate_arguments(evaluate: ArgumentParser) -> None:
    add = evaluate.add_argument
    add("out", metavar="FOLDER", help="a new folder for the report")
    add_model_arguments(evaluate)
    add("--materials", metavar="SOURCE", help=f"held out, to compare with: {MATERIALS}", **MANY)
    add("--run", dest="trained_on", metavar="RUN", help="the run whose data to seek neighbours in")
    add("--prompts", metavar="FILE", help="one on each line (default: 40 fixed ones)")
    add("--clip", default="published", metavar="MODEL", help="the model whose CLIP scores")
