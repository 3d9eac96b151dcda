"""An OAuth authorization server that approves everyone, and checks PKCE."""

import base64
import hashlib
import secrets
import time
from urllib.parse import urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse
from starlette.routing import Route


class Authority:
    def __init__(self):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.user, self.issued, self.grants, self._codes = "ada", [], [], {}

    def app(self, url):
        self.url = url
        return Starlette(
            routes=[
                Route("/.well-known/oauth-authorization-server", self._metadata),
                Route("/keys", self._keys),
                Route("/register", self._register, methods=["POST"]),
                Route("/authorize", self._authorize),
                Route("/token", self._token, methods=["POST"]),
            ]
        )

    def token(self, audience, key=None, **claims):
        usual = {
            "iss": self.url,
            "aud": audience,
            "sub": "ada",
            "scope": "mcp",
            "exp": time.time() + 3600,
        }
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        self.issued.append(jwt.encode(claims, key or self.key, "ES256", {"kid": "one"}))
        return self.issued[-1]

    async def _metadata(self, _):
        return JSONResponse(
            {
                "issuer": self.url,
                "authorization_endpoint": f"{self.url}/authorize",
                "token_endpoint": f"{self.url}/token",
                "registration_endpoint": f"{self.url}/register",
                "code_challenge_methods_supported": ["S256"],
            }
        )

    async def _keys(self, _):
        key = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        return JSONResponse({"keys": [key | {"kid": "one"}]})

    async def _register(self, request):
        return JSONResponse(await request.json() | {"client_id": "registered"}, 201)

    async def _authorize(self, request):
        asked, code = request.query_params, secrets.token_hex(8)
        self._codes[code] = dict(asked, user=self.user)
        return RedirectResponse(
            f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"
        )

    async def _token(self, request):
        form = await request.form()
        self.grants.append(form["grant_type"])
        asked = dict(form, user="machine")
        if form["grant_type"] == "authorization_code":
            asked = self._codes.pop(form["code"])
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            assert base64.urlsafe_b64encode(digest).decode().rstrip("=") == asked["code_challenge"]
        elif form["grant_type"] == "refresh_token":
            asked = self._codes.pop(form["refresh_token"])
        self._codes[refresh := secrets.token_hex(8)] = asked
        token = self.token(asked["resource"], sub=asked["user"], scope=asked["scope"])
        return JSONResponse(
            {
                "access_token": token,
                "token_type": "Bearer",
                "refresh_token": refresh,
                "scope": asked["scope"],
            }
        )
