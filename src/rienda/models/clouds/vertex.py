"""`vertex:`, for Gemini, Claude and other models on Google Cloud's Vertex AI."""

import re
from typing import Any

from yarl import URL

from rienda.models.base import Model
from rienda.models.clouds.base import Api, Cloud, CloudSettings, chosen
from rienda.models.clouds.choosing import on_cloud
from rienda.models.endpoint import Service
from rienda.models.failures import Failed

_SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)
_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}


class VertexSettings(CloudSettings, frozen=True, kw_only=True):
    project: str | None = None
    region: str | None = None


class Vertex(Cloud):
    name = "vertex"
    settings_type = VertexSettings
    settings: VertexSettings
    apis = ("anthropic", "gemini", "openai", "openai-chat")
    network_faults = ("TransportError",)
    how_to_sign_in = (
        "run gcloud auth application-default login or set GOOGLE_APPLICATION_CREDENTIALS, "
        "and check the account's roles"
    )

    def __init__(self, api: Api, settings: VertexSettings) -> None:
        super().__init__(api, settings)
        claude = api == "anthropic"
        variable = "ANTHROPIC_VERTEX_BASE_URL" if claude else "GOOGLE_VERTEX_BASE_URL"
        self.service = Service("", variable, (), listed_as="google")
        self.quirks = frozenset({"vertex"} if claude else ())
        self._found: tuple[Any, str | None] | None = None

    def _variable(self, what: str, setting: str | None, googles: str, anthropics: str) -> str:
        """Each SDK has its own variable, which comes first for its own models."""
        order = (anthropics, googles) if self.api == "anthropic" else (googles, anthropics)
        return chosen(what, setting, *order)

    def _region(self) -> str:
        variables = "GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"
        return self._variable("region", self.settings.region, *variables) or "global"

    def _project(self) -> str:
        variables = "GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"
        project = self._variable("project", self.settings.project, *variables)
        if not (project := project or chosen("project", self._identity()[1])):
            raise Failed("config", "there is no project: set project or GOOGLE_CLOUD_PROJECT")
        return project

    def _identity(self) -> tuple[Any, str | None]:
        """The credentials, and the project that came with them."""
        if self._found is None:
            import google.auth
            from google.auth.credentials import with_scopes_if_required

            if (given := self.settings.credentials) is None:
                self._found = google.auth.default(_SCOPES)
            else:
                scoped = with_scopes_if_required(given, _SCOPES)  # type: ignore[no-untyped-call]
                self._found = scoped, getattr(given, "project_id", None)
        return self._found

    def address(self) -> str:
        region = self._region()
        return f"https://{_HOSTS.get(region, f'{region}-aiplatform')}.googleapis.com"

    def paths(self, base: URL, model: str, whole: str, streamed: str) -> tuple[str, str]:
        if self.api == "anthropic":
            stem = f"publishers/anthropic/models/{model}"
            whole, streamed = f"{stem}:rawPredict", f"{stem}:streamRawPredict"
        elif self.api == "gemini":
            stem = f"publishers/google/models/{model.removeprefix('models/')}"
            whole, streamed = (f"{stem}:{each.rpartition(':')[2]}" for each in (whole, streamed))
        else:  # An open model is named with its publisher, and they all share one endpoint.
            stem = "endpoints/openapi" if "/" in model else "publishers/openai/v1"
            whole = streamed = f"{stem}/{whole}"
        version = "v1beta1/" if self.api == "gemini" else "v1/"
        if re.search(r"/v1\w*/?$", base.path):
            version = ""
        place = f"{version}projects/{self._project()}/locations/{self._region()}"
        return f"{place}/{whole}", f"{place}/{streamed}"

    def sign(self, url: URL, headers: dict[str, str], body: bytes, afresh: bool) -> dict[str, str]:
        from google.auth.transport.requests import Request

        if afresh:
            self._found = None
        credentials = self._identity()[0]
        if afresh or not credentials.valid:
            credentials.refresh(Request())
        credentials.apply(headers)
        return headers


def model(name: str, **settings: Any) -> Model:
    return on_cloud(Vertex, name, settings)
