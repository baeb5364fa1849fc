"""Planning to make a material larger: where its new detail comes from."""

from ..core.request import Request, Size
from ..diffusion.detail import DiffusedDetail
from ..diffusion.diffuser import Diffuser
from ..imaging.enlarging import Enlargement
from ..runtime.detail import NetworkDetail
from .plan import Plan


def wants_diffusion(plan: Plan, request: Request) -> bool:
    if request.detail == "auto":
        return plan.runner.has_refiner(request.chosen_sampler)
    return request.detail == "diffusion"


def by_diffusion(
    plan: Plan, request: Request, start: Size, diffuser: Diffuser, strength: float | None = None
) -> Enlargement:
    plan.settings.update(detail="diffusion")
    detail = DiffusedDetail(diffuser, strength, request.detail_amount)
    enlargement = Enlargement(detail, start, plan.size)
    plan.use(detail.networks, enlargement.cost)
    return enlargement


def by_network(plan: Plan, request: Request, start: Size) -> Enlargement:
    plan.settings.update(detail="network")
    detail = NetworkDetail(plan.runner, request.detail_amount)
    enlargement = Enlargement(detail, start, plan.size, is_read_once=not plan.measures_result)
    plan.use(detail.networks, enlargement.cost)
    return enlargement
