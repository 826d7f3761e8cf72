"""The recipes of docs/sdks.md for the Python SDK 1.x."""

import grpc
from a2a.client import ClientCallContext, ClientCallInterceptor, ClientConfig, create_client


class Bearer(ClientCallInterceptor):
    def __init__(self, key):
        self.headers = {"Authorization": f"Bearer {key}"}

    async def before(self, args):
        args.context = args.context or ClientCallContext()
        args.context.service_parameters = (args.context.service_parameters or {}) | self.headers

    async def after(self, args):
        pass


async def connect(url, key, binding="JSONRPC", **options):
    bearer = Bearer(key)
    config = ClientConfig(
        supported_protocol_bindings=[binding], grpc_channel_factory=grpc.aio.insecure_channel, **options
    )
    return await create_client(url, config, [bearer], resolver_http_kwargs={"headers": bearer.headers})


async def connect_within_run(context, url):
    state = context.call_context.state
    headers = state.get("headers") or dict(state["grpc_context"].invocation_metadata())
    return await connect(url, headers["legate-run"])
