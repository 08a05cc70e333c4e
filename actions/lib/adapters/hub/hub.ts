import { type Dispatcher, EnvHttpProxyAgent, request } from "undici";
import {
  AccessError,
  InputError,
  PaddockError,
  PlatformError,
  TransientError,
  messageOf,
} from "../../base/errors.ts";
import {
  headerOf,
  isTransient,
  requestedWaitMs,
} from "../../base/io/http-reply.ts";
import type { Limits } from "../../model/weights/recipe/transfer-limits.ts";

export interface HubAccess {
  endpoint: string;
  token?: string;
  limits: Limits;
  /** URLs, or empty. */
  proxies: { httpProxy: string; httpsProxy: string };
}

export interface HubReply extends Dispatcher.ResponseData {
  /** Where the answer came from, after redirects. */
  url: URL;
}

const MOST_REDIRECTS = 5;

const dispatchers = new WeakMap<HubAccess, Dispatcher>();

export function dispatcherFor(hub: HubAccess): Dispatcher {
  const dispatcher =
    dispatchers.get(hub) ??
    new EnvHttpProxyAgent({
      ...hub.proxies,
      // HTTP/2 throttles each stream.
      allowH2: false,
      headersTimeout: hub.limits.stallMs,
      bodyTimeout: hub.limits.stallMs,
    });
  dispatchers.set(hub, dispatcher);
  return dispatcher;
}

function refusalOf(
  reply: HubReply,
  hub: HubAccess,
  subject: string,
): PaddockError {
  const status = reply.statusCode;
  const code = headerOf(reply, "x-error-code");
  const answer = `${reply.url.host} answered ${status} for ${subject}.`;
  const isFromHub = reply.url.origin === new URL(hub.endpoint).origin;
  // A refusal from the host of a redirect means that its signed URL has expired.
  if (isTransient(status) || !isFromHub) {
    return new TransientError(answer, {
      fix: "Try again later.",
      waitMs: requestedWaitMs(reply),
    });
  }
  if (code === "GatedRepo") {
    return new AccessError(`${subject} is gated.`, {
      fix: "Accept its terms on the Hub, and set HF_TOKEN to a token of that account.",
    });
  }
  if (code === "RevisionNotFound") {
    return new InputError(`The Hub has no such revision: ${subject}.`, {
      fix: "Name a branch, a tag or a commit of that repo.",
      field: "revision",
    });
  }
  if ([401, 403, 404].includes(status)) {
    const access = hub.token
      ? "check that HF_TOKEN may read it"
      : "set HF_TOKEN";
    return new AccessError(
      `The Hub does not show ${subject} (status ${status}).`,
      {
        fix: `Check the spelling. If the repo is private or gated, ${access}.`,
      },
    );
  }
  return new PlatformError(answer, {
    fix: "Check that HF_ENDPOINT names a Hugging Face Hub.",
  });
}

export interface HubRequest {
  hub: HubAccess;
  url: URL;
  /** What is being asked for, as errors should name it. */
  subject: string;
  headers?: Record<string, string>;
  signal: AbortSignal;
}

/**
 * Makes one GET, following redirects, and hands a successful reply to `consume`.
 * The token goes to the Hub alone. Network faults are thrown as transient.
 */
export async function getFromHub<T>(
  { hub, url: firstUrl, subject, headers, signal }: HubRequest,
  consume: (reply: HubReply) => Promise<T>,
): Promise<T> {
  let url = firstUrl;
  try {
    for (let redirects = 0; ; redirects += 1) {
      const isHub = url.origin === new URL(hub.endpoint).origin;
      const authorization =
        isHub && hub.token ? `Bearer ${hub.token}` : undefined;
      const options = {
        headers: { ...headers, authorization },
        dispatcher: dispatcherFor(hub),
        signal,
      };
      const reply = { ...(await request(url, options)), url };
      if (reply.statusCode < 300) {
        return await consume(reply);
      }
      await reply.body.dump();
      const location = headerOf(reply, "location");
      if (
        reply.statusCode >= 400 ||
        location === undefined ||
        redirects === MOST_REDIRECTS
      ) {
        throw refusalOf(reply, hub, subject);
      }
      url = new URL(location, url);
    }
  } catch (cause) {
    signal.throwIfAborted();
    if (cause instanceof PaddockError) {
      throw cause;
    }
    throw new TransientError(
      `Could not read ${subject} from ${url.host}: ${messageOf(cause)}.`,
      {
        fix: "Check the network and HF_ENDPOINT, then try again.",
        cause,
      },
    );
  }
}
