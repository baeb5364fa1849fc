"""Stage 6: diffusion on close-ups at full resolution."""

from stablematerials.networks.unet import UNet, UNetConfig

from ..loop.run import Run
from .diffusion import Diffusion, copy_of


class Refiner(Diffusion):
    NAME = "refiner"
    NEEDS = (*Diffusion.NEEDS, "unet")
    MAKES = ("refiner",)
    OUTDATES = ("refiner_lcm",)
    LATENTS = ("details",)

    @classmethod
    def obstacle(cls, run: Run) -> str | None:
        if any("details" in sample.tensors for sample in run.examples):
            return None
        return f"no material has {2 * run.vae_config.sample_size} px or more"

    def starting_network(self, run: Run) -> tuple[UNet, UNetConfig]:
        """A starting model's own refiner goes on learning."""
        if earlier := run.source("refiner", self.NAME):
            return copy_of(earlier, "refiner", guidance_width=None)
        return super().starting_network(run)
