"""The training commands' arguments, apart from their packages, which may not be installed."""

from argparse import ArgumentParser
from typing import Any, get_args

from ..core.options import add_model_arguments
from ..core.request import Precision

MATERIALS = (
    "a folder of texture sets or of MatSynth's parquet files, "
    "or matsynth or matsynth:test for the hub's"
)


def add_training_commands(commands: Any) -> dict[str, ArgumentParser]:
    many: dict[str, Any] = {"action": "append", "default": []}
    train = commands.add_parser("train", help="train or fine-tune a model, or continue a run")
    train.add_argument(
        "folder", metavar="RUN", help="the run's folder: a new one, or one to continue"
    )
    train.add_argument(
        "--preset",
        choices=("paper", "starter", "starter-continued", "photo", "detail", "smoke"),
        help="default: paper, or starter with --from a model of that kind",
    )
    train.add_argument("--materials", metavar="SOURCE", help=MATERIALS, **many)
    train.add_argument(
        "--textures", metavar="FOLDER", help="tiling pictures without maps, for stage 5", **many
    )
    train.add_argument("--from", dest="start", metavar="MODEL", help="the model to fine-tune")
    train.add_argument("--stage", metavar="NAME", help="only this stage, such as diffusion", **many)
    train.add_argument(
        "--set", metavar="[SECTION.]NAME=VALUE", help="change a setting of run.json", **many
    )
    train.add_argument("--device", default="auto", choices=("auto", "cpu"))
    train.add_argument("--precision", default="auto", choices=get_args(Precision))

    textures = commands.add_parser(
        "textures", help="draw unannotated textures for training, with SDXL"
    )
    textures.add_argument("out", metavar="FOLDER")
    textures.add_argument(
        "--sdxl", default="stabilityai/stable-diffusion-xl-base-1.0", help="a hub id or a folder"
    )
    textures.add_argument(
        "--count", type=int, default=4000, help="default: 4000, which is 20 for each prompt"
    )
    textures.add_argument("--size", type=int, default=1024)
    textures.add_argument("--steps", type=int, default=30)
    textures.add_argument("--device", default="auto")

    evaluate = commands.add_parser("evaluate", help="score a model, and make its contact sheet")
    evaluate.add_argument("out", metavar="FOLDER", help="a new folder for the report")
    add_model_arguments(evaluate)
    evaluate.add_argument(
        "--materials", metavar="SOURCE", help=f"held out, to compare with: {MATERIALS}", **many
    )
    evaluate.add_argument(
        "--run",
        dest="trained_on",
        metavar="RUN",
        help="the run whose data to search for neighbours",
    )
    evaluate.add_argument(
        "--prompts", metavar="FILE", help="one on each line (default: 40 fixed ones)"
    )
    evaluate.add_argument(
        "--clip",
        default="published",
        metavar="MODEL",
        help="the model whose pretrained CLIP scores",
    )
    return {"train": train, "textures": textures, "evaluate": evaluate}
