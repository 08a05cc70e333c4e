// WebAssembly has no carry-less multiplication, but CRC-32 can be shortened by XOR alone.
// Its polynomial divides x^300 + x^155 + x^117 + x^89 + 1, and so also that polynomial in
// x^128. Moving a 16-byte word into the words 145, 183, 211 and 300 places later therefore
// leaves the checksum as it is, and any message shrinks to its last 300 words.

const WORD: usize = 16;
const WINDOW: usize = 300 * WORD;
/** A batch and the window before it fit in the L1 cache. */
const BATCH: usize = 1024 * WORD;

/** XORs each source word with the earlier words folded into it. `history` starts 300 words earlier. */
function gather(
  source: usize,
  bytes: usize,
  history: usize,
  target: usize,
): void {
  for (let offset: usize = 0; offset < bytes; offset += WORD) {
    const past = history + offset;
    const far = v128.xor(v128.load(past), v128.load(past, 89 * WORD));
    const near = v128.xor(
      v128.load(past, 117 * WORD),
      v128.load(past, 155 * WORD),
    );
    v128.store(
      target + offset,
      v128.xor(v128.xor(far, near), v128.load(source + offset)),
    );
  }
}

/**
 * Folds more than 300 whole words into 300, whose CRC from a zeroed register equals the input's
 * standard CRC. Returns the address of those 300 words, within 32 KiB of scratch memory.
 */
export function foldForCrc(start: usize, end: usize, scratch: usize): usize {
  const tail = end - WINDOW;
  memory.fill(scratch, 0, WINDOW);
  // The standard register starts as ones, which is the same as inverting the first four bytes.
  store<u32>(scratch, 0xffffffff);
  for (let batch = start; batch < tail; batch += BATCH) {
    const bytes = min(BATCH, tail - batch);
    gather(batch, bytes, scratch, scratch + WINDOW);
    memory.copy(scratch, scratch + bytes, WINDOW);
  }
  // Earlier words are folded into the last 300, which are not folded any further.
  memory.fill(scratch + WINDOW, 0, WINDOW);
  gather(tail, WINDOW, scratch, scratch + 2 * WINDOW);
  return scratch + 2 * WINDOW;
}
