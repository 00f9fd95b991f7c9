"""`bedrock:`, for Amazon Bedrock's Messages, Responses and Chat Completions endpoints."""

import re
from importlib.util import find_spec
from typing import Any

from yarl import URL

from rienda.models.base import Model
from rienda.models.clouds.base import Api, Cloud, CloudSettings, chosen
from rienda.models.clouds.choosing import on_cloud
from rienda.models.endpoint import Service
from rienda.models.failures import Failed

_OWN_HOST = re.compile(r"bedrock-(mantle|runtime)(?:-fips)?\.([a-z0-9-]+)\.")


class BedrockSettings(CloudSettings, frozen=True, kw_only=True):
    region: str | None = None
    profile: str | None = None


class Bedrock(Cloud):
    name = "bedrock"
    settings_type = BedrockSettings
    settings: BedrockSettings
    network_faults = ("ConnectionError", "HTTPClientError")
    how_to_sign_in = "check the AWS profile and its permissions, or set AWS_BEARER_TOKEN_BEDROCK"

    def __init__(self, api: Api, settings: BedrockSettings) -> None:
        super().__init__(api, settings)
        claude, signs = api == "anthropic", settings.profile or settings.credentials
        self.service = Service(
            "",
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL" if claude else "AWS_BEDROCK_BASE_URL",
            () if signs else ("AWS_BEARER_TOKEN_BEDROCK",),
            listed_as="aws",
        )
        self._session: Any = None

    def _aws(self) -> Any:
        if self._session is None:
            from botocore.session import Session  # type: ignore[import-untyped]

            self._session = Session(profile=self.settings.profile)
        return self._session

    def _region(self) -> str:
        region = chosen("region", self.settings.region, "AWS_REGION", "AWS_DEFAULT_REGION")
        if not region and (find_spec("botocore") or self.settings.profile):
            region = chosen("region", self._aws().get_config_variable("region"))
        if not region:
            raise Failed("config", "there is no AWS region: set region or AWS_REGION")
        return region

    def address(self) -> str:
        path = "anthropic" if self.api == "anthropic" else "openai/v1"
        return f"https://bedrock-mantle.{self._region()}.api.aws/{path}"

    def sign(self, url: URL, headers: dict[str, str], body: bytes, afresh: bool) -> dict[str, str]:
        from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
        from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
        from botocore.exceptions import NoCredentialsError  # type: ignore[import-untyped]

        if afresh:
            self._session = None
        if not (credentials := self.settings.credentials or self._aws().get_credentials()):
            raise NoCredentialsError
        host = _OWN_HOST.match(url.host or "")
        service = "bedrock" if host and host[1] == "runtime" else "bedrock-mantle"
        region = host[2] if host else self._region()
        request = AWSRequest("POST", str(url), headers, body)
        SigV4Auth(credentials.get_frozen_credentials(), service, region).add_auth(request)
        return dict(request.headers)


def model(name: str, **settings: Any) -> Model:
    return on_cloud(Bedrock, name, settings)
