import { uniqBy } from "es-toolkit";
import {
  LineCounter,
  isAlias,
  isMap,
  isScalar,
  parseDocument,
  type ParsedNode,
  type Scalar,
  type YAMLError,
  type YAMLMap,
} from "yaml";
import {
  FILE_START,
  pathText,
  quote,
  type Path,
  type Position,
  type Problem,
} from "./problem.ts";
import { maskSecrets } from "./secrets.ts";

/** Scalars stay text, so that `revision: 1e10` survives. The schema knows which are numbers. */
export type YamlValue = string | null | YamlValue[] | YamlMapping;
export interface YamlMapping {
  [key: string]: YamlValue;
}

export function isMapping(value: unknown): value is YamlMapping {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Where and how a value was written. */
export interface Place {
  key: Position;
  value: Position;
  style?: Scalar.Type;
}

export type PlaceOf = (path: Path) => Place | undefined;

export interface ParsedYaml {
  /** Undefined where the text could not be made sense of. */
  value: YamlValue | undefined;
  placeOf: PlaceOf;
  errors: Problem[];
}

const MOST_VALUES = 10_000;
const MOST_CHARACTERS = 1_000_000;
const MOST_DEPTH = 32;
/** A key is repeated in the path of every value below it. */
const MOST_PATH_CHARACTERS = 10_000_000;

const QUOTING_ADVICE =
  "check the indentation, and put text that holds ': ' or '{' in double quotes";
const SYNTAX_FIXES: Partial<Record<YAMLError["code"], string>> = {
  TAB_AS_INDENT: "indent with spaces",
  BAD_DQ_ESCAPE: "write a backslash as \\\\ within double quotes",
  MISSING_CHAR: "check the quotes, brackets and colons here",
};

function describeSyntaxError({ code, message }: YAMLError): string {
  return code === "MULTIPLE_DOCS"
    ? "the file holds several YAML documents; give each its own file"
    : `not valid YAML: ${message}; ${SYNTAX_FIXES[code] ?? QUOTING_ADVICE}`;
}

class TooLarge extends Error {}

/** Turns a syntax tree into plain values, within a budget that aliases cannot multiply. */
class ValueBuilder {
  readonly places = new Map<string, Place>();
  readonly errors: Problem[] = [];
  readonly #anchors = new Map<string, ParsedNode>();
  readonly #positionAt: (offset: number) => Position;
  #values = 0;
  #characters = 0;
  #pathCharacters = 0;

  constructor(positionAt: (offset: number) => Position) {
    this.#positionAt = positionAt;
  }

  build(
    node: ParsedNode | null,
    path: Path,
    key: Position,
    depth = 0,
  ): YamlValue {
    const name = pathText(path);
    this.#values += 1;
    this.#pathCharacters += name.length;
    if (
      this.#values > MOST_VALUES ||
      this.#characters > MOST_CHARACTERS ||
      this.#pathCharacters > MOST_PATH_CHARACTERS ||
      depth > MOST_DEPTH
    ) {
      throw new TooLarge();
    }
    const value = node ? this.#positionAt(node.range[0]) : key;
    this.places.set(name, {
      key,
      value,
      style: isScalar(node) ? node.type : undefined,
    });
    if (node === null) {
      return null;
    }
    if (isAlias(node)) {
      const target = this.#anchors.get(node.source);
      if (target === undefined) {
        const message =
          "text that starts with * is an alias, and this one has no anchor; put it in quotes";
        this.errors.push({ ...value, message });
      }
      return this.build(target ?? null, path, key, depth + 1);
    }
    if (node.anchor !== undefined) {
      this.#anchors.set(node.anchor, node);
    }
    if (isScalar(node)) {
      const text = String(node.value);
      this.#characters += text.length;
      if (node.type === "PLAIN" && /^[“„‘][^]*[”“’]$/.test(text)) {
        const message =
          'YAML takes curly quotes for part of the text; use straight ones (")';
        this.errors.push({ ...value, message });
      }
      return node.type === "PLAIN" && /^(|~|null|Null|NULL)$/.test(text)
        ? null
        : text;
    }
    if (isMap(node)) {
      return this.#buildMapping(node, path, depth);
    }
    return node.items.map((item, index) => {
      const position = this.#positionAt(item.range[0]);
      return this.build(item, [...path, index], position, depth + 1);
    });
  }

  #buildMapping(node: YAMLMap.Parsed, path: Path, depth: number): YamlMapping {
    const own = new Map<string, YamlValue>();
    const merged: YamlMapping[] = [];
    for (const pair of node.items) {
      const position = this.#positionAt(pair.key.range[0]);
      const key = isScalar(pair.key) ? String(pair.key.value) : undefined;
      if (key === undefined || key === "__proto__") {
        const message = `this cannot be a key; ${QUOTING_ADVICE}`;
        this.errors.push({ ...position, message });
        continue;
      }
      if (own.has(key)) {
        const first = this.places.get(pathText([...path, key]))?.key.line;
        const message = `duplicate key ${quote(key)}, first given on line ${first}; keep one of them`;
        this.errors.push({ ...position, message });
        continue;
      }
      this.#characters += key === "<<" ? 0 : key.length;
      const value = this.build(pair.value, [...path, key], position, depth + 1);
      if (key === "<<") {
        merged.push(...[value].flat().filter(isMapping));
      } else {
        own.set(key, value);
      }
    }
    return Object.fromEntries([
      ...merged.toReversed().flatMap((mapping) => Object.entries(mapping)),
      ...own,
    ]);
  }
}

/** Credentials are masked before anything else sees the text, so no message can repeat one. */
export function parseYaml(text: string): ParsedYaml {
  const { masked, offsets } = maskSecrets(text);
  const lineCounter = new LineCounter();
  const positionAt = (offset: number): Position => {
    const { line, col } = lineCounter.linePos(offset);
    return { line, column: col };
  };
  const builder = new ValueBuilder(positionAt);
  let errors: Problem[] = [];
  let value: YamlValue | undefined;
  try {
    const options = {
      lineCounter,
      schema: "failsafe",
      uniqueKeys: false,
      prettyErrors: false,
    };
    const document = parseDocument(masked, options);
    if (document.errors.some(({ code }) => code === "RESOURCE_EXHAUSTION")) {
      throw new TooLarge();
    }
    // One slip makes the parser stumble several times on the same line.
    const syntaxErrors = document.errors.map((error) => ({
      ...positionAt(error.pos[0]),
      message: describeSyntaxError(error),
    }));
    errors = uniqBy(syntaxErrors, ({ line }) => line);
    value =
      errors.length > 0
        ? undefined
        : builder.build(document.contents, [], FILE_START);
  } catch (error) {
    if (!(error instanceof TooLarge || error instanceof RangeError)) {
      throw error;
    }
    const message = `the file nests too deeply or expands, through aliases or lists, to too much; keep it under ${MOST_VALUES} values`;
    errors.push({ ...FILE_START, message });
  }
  const secrets = offsets.map((offset) => ({
    ...positionAt(offset),
    message:
      "this looks like an access token; remove it, revoke it, and pass credentials in the environment (HF_TOKEN)",
  }));
  return {
    value,
    placeOf: (path) => builder.places.get(pathText(path)),
    errors: [...secrets, ...errors, ...builder.errors],
  };
}
