"""`azure:`, for deployments in Azure OpenAI and Microsoft Foundry."""

import time
from typing import Any

from yarl import URL

from rienda.models.base import Model
from rienda.models.clouds.base import Api, Cloud, CloudSettings, chosen
from rienda.models.clouds.choosing import on_cloud
from rienda.models.endpoint import Service
from rienda.models.failures import Failed

_SCOPE = "https://ai.azure.com/.default"
_MARGIN_SECONDS = 300
_OPENAI = Service(
    "", "AZURE_OPENAI_ENDPOINT", ("AZURE_OPENAI_API_KEY",), "api-key", listed_as="azure"
)
_CLAUDE = _OPENAI._replace(
    url_variable="ANTHROPIC_FOUNDRY_BASE_URL",
    key_variables=("ANTHROPIC_FOUNDRY_API_KEY",),
    second_key_header="x-api-key",
)


class AzureSettings(CloudSettings, frozen=True, kw_only=True):
    resource: str | None = None


class Azure(Cloud):
    name = "azure"
    settings_type = AzureSettings
    settings: AzureSettings
    network_faults = ("ServiceRequestError", "ServiceResponseError")
    how_to_sign_in = "run az login and check the identity's roles, or set api_key"

    def __init__(self, api: Api, settings: AzureSettings) -> None:
        super().__init__(api, settings)
        self.service = _CLAUDE if api == "anthropic" else _OPENAI
        if settings.resource:
            self.service = self.service._replace(url_variable="")
        if settings.credentials:
            self.service = self.service._replace(key_variables=())
        self._credential = settings.credentials
        self._token: Any = None

    def address(self) -> str:
        claude = self.api == "anthropic"
        variables = ("ANTHROPIC_FOUNDRY_RESOURCE",) if claude else ()
        if not (resource := chosen("resource", self.settings.resource, *variables)):
            variable = self.service.url_variable
            raise Failed("config", f"there is no Azure resource: set resource or {variable}")
        return f"https://{resource}.{'services.ai' if claude else 'openai'}.azure.com"

    def paths(self, base: URL, model: str, whole: str, streamed: str) -> tuple[str, str]:
        if self.api != "anthropic":
            stem = "openai/v1/"
        else:
            stem = "" if base.path.strip("/") else "anthropic/"
        return stem + whole, stem + streamed

    def sign(self, url: URL, headers: dict[str, str], body: bytes, afresh: bool) -> dict[str, str]:
        if self.settings.credentials is None and (afresh or self._credential is None):
            from azure.identity import DefaultAzureCredential

            self._credential = DefaultAzureCredential()
        # Some credentials keep no token, and would start a process for each request.
        if afresh or not self._token or self._token.expires_on < time.time() + _MARGIN_SECONDS:
            self._token = self._credential.get_token(_SCOPE)
        return headers | {"Authorization": f"Bearer {self._token.token}"}


def model(name: str, **settings: Any) -> Model:
    return on_cloud(Azure, name, settings)
