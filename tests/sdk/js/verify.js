// Prints whether the SDK's verifier accepts a card. Standard input has {card, keys, resolved}.

import { json } from "node:stream/consumers";

import { verifyAgentCardSignature } from "@a2a-js/sdk";
import { AgentCardResolver } from "@a2a-js/sdk/client";

// The verifier logs each signature that it passes over.
console.debug = () => {};

const { card, keys, resolved } = await json(process.stdin);
const verify = verifyAgentCardSignature(async (kid) => keys.find((key) => key.kid === kid));
try {
  await verify(resolved ? AgentCardResolver.default.normalizeAgentCard(card) : card);
  console.log(true);
} catch (error) {
  if (!error.message.startsWith("No valid signatures")) throw error;
  console.log(false);
}
