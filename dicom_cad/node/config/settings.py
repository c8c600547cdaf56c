"""The node's settings: options over environment variables over the TOML file over defaults."""

import difflib
import os
import tomllib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, FilePath, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, InitSettingsSource, SettingsConfigDict
from pydantic_settings import SettingsError as EnvironmentValueError

from dicom_cad.errors import DicomCadError
from dicom_cad.node.config.http import Http, User
from dicom_cad.node.config.peers import AeTitle, Peer, Port, Section, is_loopback

ENVIRONMENT_PREFIX = "DICOM_CAD_"
_BACKSLASHES = r"write a path with forward slashes or in single quotes, as in 'data\new'"
_PATH_KEYS = {"data_dir", "spool_dir", "model", "library", "certificate", "key", "trusted"}


class Tls(Section):
    """The [tls] table."""

    port: Port = 2762
    certificate: FilePath
    key: FilePath
    trusted: FilePath


class Settings(BaseSettings):
    """All the settings of a node, as docs/settings.md describes them."""

    model_config = SettingsConfigDict(
        env_prefix=ENVIRONMENT_PREFIX, env_nested_delimiter="__", extra="forbid", hide_input_in_errors=True
    )

    ae_title: AeTitle = "DICOM_CAD"
    host: str | None = None
    port: Port = 11112
    peers: list[Peer] = Field(default_factory=list)
    tls: Tls | None = None
    http: Http = Http.model_validate({})

    data_dir: Path = Path("dicom-cad-data")
    spool_dir: Path | None = None
    database_url: SecretStr | None = None
    model: Path | None = None
    library: Path | None = None

    shadow: bool = False
    quiet_seconds: float = Field(30, gt=0, le=86400)
    max_study_age_days: int | None = Field(None, ge=0)
    keep_images_days: float = Field(7, ge=0)
    keep_results_days: float | None = Field(None, ge=0)
    min_free_mb: int = Field(500, ge=0)
    max_associations: int = Field(128, ge=1, le=1000)
    analysts: int = Field(default_factory=lambda: min(4, max(2, os.cpu_count() or 2)), ge=1, le=64)
    analyst_idle_seconds: float = Field(3600, gt=0)
    analysis_seconds: float = Field(120, gt=0)
    takeover_seconds: float = Field(30, ge=1)

    @classmethod
    def settings_customise_sources(cls, settings_cls: type[BaseSettings], *_: Any, **sources: Any) -> Any:
        # load_settings reads the environment, so that a child process gets its parent's values and no others.
        return (sources["init_settings"],)

    @model_validator(mode="after")
    def _peers_fit_together(self) -> Self:
        titles = Counter(peer.ae_title for peer in self.peers)
        for peer in self.peers:
            unique = titles[peer.ae_title] == 1
            peer.name = peer.name or (str(peer.ae_title) if unique else f"{peer.ae_title}@{peer.host}")
        for name, count in Counter(peer.name for peer in self.peers).items():
            if count > 1:
                raise ValueError(f"two peers are named '{name}'")
        for peer in self.peers:
            self._require_receivers(peer.destinations, f"'{peer.name}'")
            if peer.tls and peer.protocol == "dicom" and not self.tls:
                raise ValueError(f"peer '{peer.name}' has tls = true, which needs a [tls] table")
        for user in self.http.users:
            self._require_receivers(user.send_to, f"user '{user.name}'")
        if not self.senders and not is_loopback(self.listen_host):
            raise ValueError(f"listening on {self.host} needs at least one peer that may send")
        return self

    def _require_receivers(self, names: Iterable[str], whose: str) -> None:
        for name in names:
            if not ((destination := self.peer(name)) and destination.can_receive):
                raise ValueError(f"send_to of {whose} names no peer that has a port or a url: '{name}'")

    @model_validator(mode="after")
    def _database_is_postgresql(self) -> Self:
        if self.database_url and not self.database_url.get_secret_value().startswith("postgres"):
            raise ValueError("database_url must begin with postgresql://; leave it out to use SQLite")
        return self

    @property
    def senders(self) -> list[Peer]:
        """The peers that may send by DICOM."""
        return [peer for peer in self.peers if peer.ae_title and peer.may_send]

    @property
    def listen_host(self) -> str:
        """Loopback, unless a peer is elsewhere."""
        hosts = [str(peer.host) for peer in self.senders]
        ipv6 = any(":" in host for host in hosts)
        local = all(map(is_loopback, hosts))
        return self.host or (("::1" if local else "::") if ipv6 else ("127.0.0.1" if local else "0.0.0.0"))

    @property
    def spool_root(self) -> Path:
        """The folder of images and results."""
        return self.spool_dir or self.data_dir

    def peer(self, name: str) -> Peer | None:
        """The peer of that name, if there is one."""
        return next((peer for peer in self.peers if peer.name == name), None)


def load_settings(config: Path | None = None, **options: Any) -> Settings:
    """Options that are None are not set. Peers given as options join those of the file."""
    extra_peers = options.pop("peers", None) or []
    _refuse_unknown_variables()
    try:
        layers = (
            _read_file(config) if config else {},
            EnvSettingsSource(Settings)(),
            InitSettingsSource(
                Settings, {key: value for key, value in options.items() if value is not None}
            )(),
        )
        values: dict[str, Any] = {}
        for layer in layers:
            for key, value in layer.items():
                is_table = isinstance(value, dict) and isinstance(values.get(key), dict)
                values[key] = values[key] | value if is_table else value
        if extra_peers and isinstance(values.setdefault("peers", []), list):
            values["peers"] += extra_peers
        return Settings(**values)
    except ValidationError as error:
        problems = "; ".join(_describe(problem) for problem in error.errors())
        raise DicomCadError(f"Invalid settings: {problems}") from None
    except EnvironmentValueError as error:
        raise DicomCadError(f"An environment variable is not valid JSON: {error}") from None


def _read_file(config: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise DicomCadError(f"Cannot read the settings file {config}: {error}") from None
    except UnicodeDecodeError:
        raise DicomCadError(
            f"The settings file {config} is not UTF-8 text. It may have been saved as UTF-16 or ANSI: "
            "save it again with the encoding UTF-8"
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise DicomCadError(
            f"The settings file {config} is not valid TOML: {error}. Save it as UTF-8, put text in straight "
            f"quotes, and {_BACKSLASHES}"
        ) from None
    return dict(_tidied(values, config.absolute().parent))


def _tidied(value: Any, folder: Path, key: str = "") -> Any:
    """Keys in lower case, and paths relative to the file: a command finds the same data wherever it runs."""
    if isinstance(value, dict):
        return {name.lower(): _tidied(item, folder, name.lower()) for name, item in value.items()}
    if isinstance(value, list):
        return [_tidied(item, folder) for item in value]
    if not (key in _PATH_KEYS and isinstance(value, str)):
        return value
    if any(character < " " for character in value):
        raise DicomCadError(
            f"Invalid settings: {key} holds a control character, because a backslash in double quotes "
            f"begins an escape: {_BACKSLASHES}"
        )
    return folder / Path(value).expanduser()


def _refuse_unknown_variables() -> None:
    known = [ENVIRONMENT_PREFIX + key.upper() for key in (*Settings.model_fields, "config")]
    for variable in os.environ:
        name = variable.upper().partition("__")[0]
        if name.startswith(ENVIRONMENT_PREFIX) and name not in known:
            raise DicomCadError(f"Invalid settings: {variable} is not a setting{_suggestion(name, known)}")


def _describe(problem: Any) -> str:
    location = problem["loc"]
    place = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    if problem["type"] == "extra_forbidden":
        tables: dict[str, type[BaseModel]] = {"peers": Peer, "tls": Tls, "http": Http}
        table = User if "users" in location else tables.get(location[0], Settings)
        return f"{place} is not a setting{_suggestion(location[-1], table.model_fields)}"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else str(message)


def _suggestion(word: str, known: Iterable[str]) -> str:
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" (did you mean {by_lower_case[close[0]]}?)" if close else ""
