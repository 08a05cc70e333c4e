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

/** Scalars stay strings, so that `revision: 1e10` is not read as a number. The schema converts numeric fields. */
export type YamlValue = string | null | YamlValue[] | YamlMapping;
export interface YamlMapping {
  [key: string]: YamlValue;
}

export function isMapping(value: unknown): value is YamlMapping {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** The positions of a key and its value in the file, and the value's quoting style. */
interface Place {
  key: Position;
  value: Position;
  style?: Scalar.Type;
}

export type PlaceOf = (path: Path) => Place | undefined;

export interface ParsedYaml {
  /** Undefined if the text could not be parsed. */
  value: YamlValue | undefined;
  placeOf: PlaceOf;
  errors: Problem[];
}

const MAX_VALUES = 10_000;
const MAX_CHARACTERS = 1_000_000;
const MAX_DEPTH = 32;
/** Limited separately, because a long key is repeated in the path of every value nested under it. */
const MAX_PATH_CHARACTERS = 10_000_000;

const QUOTING_ADVICE =
  "check the indentation, and put text that contains ': ' or '{' in double quotes";
const SYNTAX_FIXES: Partial<Record<YAMLError["code"], string>> = {
  TAB_AS_INDENT: "indent with spaces",
  BAD_DQ_ESCAPE: "write a backslash as \\\\ within double quotes",
  MISSING_CHAR: "check the quotes, brackets and colons here",
};

function describeSyntaxError({ code, message }: YAMLError): string {
  return code === "MULTIPLE_DOCS"
    ? "the file contains several YAML documents; give each its own file"
    : `not valid YAML: ${message}; ${SYNTAX_FIXES[code] ?? QUOTING_ADVICE}`;
}

class TooLarge extends Error {}

/** Turns a syntax tree into plain values, with size limits that also count expanded aliases. */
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
      this.#values > MAX_VALUES ||
      this.#characters > MAX_CHARACTERS ||
      this.#pathCharacters > MAX_PATH_CHARACTERS ||
      depth > MAX_DEPTH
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
          "text that starts with * is an alias in YAML, but no anchor has this name; put the text in quotes";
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
          'YAML treats curly quotes as part of the text; use straight quotes (")';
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

/** Masks credentials before parsing, so that no error message can leak them. */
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
    // One typo can cause several parser errors on a line, so only the first is kept.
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
    const message = `the file nests too deeply or expands to too much data through aliases or lists; keep it under ${MAX_VALUES} values`;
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
