import { type Exchange, drained, sendEvent } from "./http/exchange.ts";
import type { Piece } from "./http/operations.ts";
import type { Stream } from "./models/replies.ts";

/** Streams a battle's two replies at the pace of the slower, so that speed neither reveals a model nor wins a vote. */
export function inStep(exchange: Exchange): (Stream & { end: () => void })[] {
  const sides = [0, 1].map(() => ({ unsent: "", hasEnded: false }));
  const flush = (): void => {
    const length = Math.min(
      ...sides.map(({ unsent, hasEnded }) =>
        hasEnded ? Infinity : unsent.length,
      ),
    );
    const [reply_a, reply_b] = sides.map((side) => {
      const piece = side.unsent.slice(0, length);
      side.unsent = side.unsent.slice(piece.length);
      return piece;
    });
    if (reply_a || reply_b) {
      sendEvent(exchange, { reply_a, reply_b } satisfies Piece);
    }
  };
  return sides.map((side) => ({
    onText(text) {
      side.unsent += text;
      flush();
    },
    end() {
      side.hasEnded = true;
      flush();
    },
  }));
}

/** For each read from an engine. A battle shows no thinking, so without an empty event now and then it would time out while a model thinks. */
export function keepingAlive(
  exchange: Exchange,
  intervalMs: number,
): () => ReturnType<typeof drained> {
  let lastMs = performance.now();
  return () => {
    if (performance.now() - lastMs > intervalMs) {
      lastMs = performance.now();
      sendEvent(exchange, {} satisfies Piece);
    }
    return drained(exchange);
  };
}
