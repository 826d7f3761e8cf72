// The recipes of docs/sdks.md for the JavaScript SDK.

import { ClientFactory, ClientFactoryOptions, DefaultAgentCardResolver } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";

export function connect(url, key, binding = "JSONRPC") {
  const bearer = { Authorization: `Bearer ${key}` };
  const fetchImpl = (card, init) => fetch(card, { ...init, headers: { ...init?.headers, ...bearer } });
  const before = async (call) => {
    call.options = { ...call.options, serviceParameters: { ...call.options?.serviceParameters, ...bearer } };
  };
  const options = ClientFactoryOptions.createFrom(ClientFactoryOptions.default, {
    cardResolver: new DefaultAgentCardResolver({ fetchImpl }),
    clientConfig: { interceptors: [{ before, after: async () => {} }] },
    transports: [new GrpcTransportFactory()],
    preferredTransports: [binding],
  });
  return new ClientFactory(options).createFromUrl(url);
}

export function connectWithinRun(requestContext, url) {
  return connect(url, requestContext.context.state.get("headers")["legate-run"]);
}
