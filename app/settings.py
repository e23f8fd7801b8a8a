"""Reads the service's settings from the environment variables that begin with FITLINE_."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

# A data folder holds the SQLite file and the folder of dataset files.
DATABASE_FILE = "fitline.db"
DATASETS_FOLDER = "datasets"


def _split_commas(value: str | list[str]) -> list[str]:
    words = value.split(",") if isinstance(value, str) else value
    return [word.strip() for word in words if word.strip()]


Keys = Annotated[list[str], NoDecode, BeforeValidator(_split_commas), Field(repr=False)]


class StartupError(Exception):
    """The service cannot start as it is set up. The message says what to change."""


class Settings(BaseSettings):
    """The service's settings, which docs/deploying.md describes."""

    model_config = SettingsConfigDict(env_prefix="FITLINE_", env_ignore_empty=True, frozen=True)

    data_dir: Path = Path("fitline-data")
    database_url: str | None = Field(default=None, repr=False)
    storage_url: str | None = Field(default=None, repr=False)
    trainers: NonNegativeInt = 2
    dask_scheduler: str | None = None
    api_keys: Keys = []
    predict_keys: Keys = []
    max_upload_bytes: PositiveInt = 20 * 2**30
    max_features: PositiveInt = 5_000
    model_cache_bytes: PositiveInt = 2**30
    request_memory_bytes: PositiveInt = 640 * 2**20
    silence_seconds: PositiveInt = 120
    shutdown_seconds: NonNegativeInt = 20
    max_queued_runs: PositiveInt = 1_000
    max_run_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)
    ] = "info"

    @property
    def has_keys(self) -> bool:
        return bool(self.api_keys or self.predict_keys)

    @property
    def database_location(self) -> str:
        return self.database_url or f"sqlite:///{self.data_dir.resolve() / DATABASE_FILE}"

    @property
    def storage_location(self) -> str:
        return self.storage_url or str(self.data_dir.resolve() / DATASETS_FOLDER)


def read_settings() -> Settings:
    try:
        settings = Settings()
    except ValidationError as error:
        first = error.errors()[0]
        raise StartupError(f"FITLINE_{str(first['loc'][0]).upper()}: {first['msg']}.") from None
    if settings.dask_scheduler and settings.trainers and not find_spec("distributed"):
        raise StartupError("FITLINE_DASK_SCHEDULER needs fitline installed with the `dask` extra.")
    return settings
