"""The models that a run calls: its own, and any other that a call names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from igym.errors import ModelSetupError, UsageError
from igym.models import Model, Request
from igym.models.prices import PRICE_SETTINGS
from igym.models.providers.routes import inherited_url
from igym.runtime.config import RunConfig


class RunModels:
    """A run's `main` model, and one object for each other, which keeps its connections."""

    def __init__(self, main: Model | None, config: Callable[[], RunConfig]) -> None:
        self._main = main
        self._config = config
        self._others: dict[object, Model] = {}

    @property
    def main(self) -> Model:
        if self._main is None:
            raise ModelSetupError("This agent calls a model, and the run has none. Pass -m MODEL.")
        return self._main

    async def choose(self, wanted: str | Model | None, request: Request) -> tuple[Model, Request]:
        """The model for a call, and its request with the prices that apply to that model."""
        main = self._main
        if wanted is None or (main and _stands_for(main, wanted)):
            return self.main, request
        config = self._config()
        if isinstance(wanted, str):
            url = inherited_url(wanted, config.model, config.base_url)
            wanted = Model(wanted, base_url=url, key_variable=config.key_variable if url else None)
        key = _address(wanted) if wanted.is_plain else wanted
        try:
            known = self._others.get(key)
            model = known or wanted.beside(filter(None, (main, *self._others.values())))
            limited = config.limits.cost is not None
            if limited or _prices(request.settings):
                await model.load_price(request.defaults)
            request = _with_own_prices(model, request)
            model.check(request.settings, needs_price=limited)
        except UsageError as error:
            advice = "For a second model, give ctx.llm input_price= and output_price=."
            raise ModelSetupError(
                f"{error} {advice}" if "price" in str(error) else str(error)
            ) from None
        return self._others.setdefault(key, model), request

    async def close(self) -> None:
        for model in filter(None, (self._main, *self._others.values())):
            await model.aclose()


def _address(model: Model) -> tuple[str, str | None, str | None]:
    return model.name, model.base_url, model.key_variable


def _stands_for(main: Model, wanted: str | Model) -> bool:
    """A script answers for every model that has no server or script of its own."""
    if isinstance(wanted, str):
        return main.holds_script or wanted == main.name
    if not wanted.is_plain:
        return wanted is main
    return _address(wanted) == _address(main) or (main.holds_script and not wanted.base_url)


def _with_own_prices(model: Model, request: Request) -> Request:
    """The run's stated prices are its own model's. They stand in only where no other is known."""
    own = _prices(request.defaults)
    if not _prices(request.settings) or own or model.price({}):
        rest = {k: v for k, v in request.settings.items() if k not in PRICE_SETTINGS}
        return replace(request, settings=rest | own)
    return request


def _prices(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in PRICE_SETTINGS if name in settings}
