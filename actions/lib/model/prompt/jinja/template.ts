// Renders the Jinja of chat templates as transformers does, or throws. docs/performance.md says why no library does this.

import { checkTime, withinTime } from "#base/time-limit.ts";
import { call } from "./builtins.ts";
import {
  type Expression,
  type Scope,
  parseArguments,
  parseExpression,
  parseFilter,
  parseFilters,
  parseLogic,
  parseTuple,
  variable,
} from "./expressions.ts";
import { GLOBALS } from "./globals.ts";
import { Tokens } from "./tokens.ts";
import {
  type Callable,
  Namespace,
  type Value,
  checkLength,
  fromJson,
  isTrue,
  itemsOf,
  toText,
  tuple,
  unsupported,
} from "./values.ts";

const TIMEOUT_MS = 2000;

/** Appends to the output. Returns how it leaves a loop, if it does. */
type Statement = (
  scope: Scope,
  output: { text: string },
) => "break" | "continue" | undefined;
type Assignment = (scope: Scope, value: Value) => void;

function within(outer: Scope, variables: [string, Value][] = []): Scope {
  // Each turn of a loop and each call of a macro comes here.
  checkTime();
  return { variables: new Map(variables), outer };
}

function printing(expression: Expression): Statement {
  return (scope, output) => {
    output.text += toText(expression(scope));
    checkLength(output.text.length);
    return undefined;
  };
}

function captured(body: Statement): (scope: Scope) => string {
  return (scope) => {
    const output = { text: "" };
    body(within(scope), output);
    return output.text;
  };
}

/** The statements up to one of these tags, which is left to the caller. Without any, up to the end. */
function parseBody(tokens: Tokens, ...ends: string[]): Statement {
  const statements: Statement[] = [];
  while (
    ends.length === 0
      ? tokens.peek()
      : !ends.some((end) => tokens.has("{%", end))
  ) {
    statements.push(parseStatement(tokens));
  }
  return (scope, output) => {
    for (const statement of statements) {
      const exit = statement(scope, output);
      if (exit) {
        return exit;
      }
    }
    return undefined;
  };
}

/** Ends the opening tag, and reads up to one of `ends`. */
function parseBranch(tokens: Tokens, ...ends: string[]): Statement {
  tokens.take(":");
  tokens.expect("%}");
  return parseBody(tokens, ...ends);
}

function parseBlock(tokens: Tokens, end: string): Statement {
  const body = parseBranch(tokens, end);
  tokens.expect("{%", end, "%}");
  return body;
}

/** An `else` branch if there is one, and the closing tag. */
function parseElse(tokens: Tokens, end: string): Statement | undefined {
  if (tokens.take("{%", "else")) {
    return parseBlock(tokens, end);
  }
  tokens.expect("{%", end, "%}");
  return undefined;
}

function parseTarget(tokens: Tokens): Assignment {
  const one = (): Assignment => {
    if (tokens.take("(")) {
      const inner = parseTarget(tokens);
      tokens.expect(")");
      return inner;
    }
    if (tokens.peek(1)?.text !== ".") {
      const name = tokens.name();
      return (scope, value) => scope.variables.set(name, value);
    }
    const [owner, , field] = [
      variable(tokens.name()),
      tokens.next(),
      tokens.name(),
    ];
    return (scope, value) => {
      const namespace = owner(scope);
      return namespace instanceof Namespace
        ? namespace.fields.set(field, value)
        : unsupported(`set ${field} of`, namespace);
    };
  };
  const targets = [one()];
  while (tokens.take(",")) {
    targets.push(one());
  }
  return (scope, value) => {
    const values = targets.length === 1 ? [value] : itemsOf(value);
    if (values.length !== targets.length) {
      throw new TypeError(
        `it unpacks ${values.length} values into ${targets.length}`,
      );
    }
    targets.forEach((assign, index) => assign(scope, values[index]));
  };
}

function parseIf(tokens: Tokens): Statement {
  const condition = parseTuple(tokens, parseLogic);
  const body = parseBranch(tokens, "elif", "else", "endif");
  const other = tokens.take("{%", "elif")
    ? parseIf(tokens)
    : parseElse(tokens, "endif");
  return (scope, output) =>
    (isTrue(condition(scope)) ? body : other)?.(scope, output);
}

const LOOP_FIELDS = new Map<Value, (index: number, items: Value[]) => Value>([
  ["index", (index) => BigInt(index + 1)],
  ["index0", (index) => BigInt(index)],
  ["revindex", (index, { length }) => BigInt(length - index)],
  ["revindex0", (index, { length }) => BigInt(length - index - 1)],
  ["length", (_, { length }) => BigInt(length)],
  ["depth", () => 1n],
  ["depth0", () => 0n],
  ["first", (index) => index === 0],
  ["last", (index, { length }) => index === length - 1],
  ["previtem", (index, items) => items[index - 1]],
  ["nextitem", (index, items) => items[index + 1]],
  ["cycle", (index) => (args) => args[index % args.length]],
]);

function loopAt(items: Value[], index: number): Namespace {
  return new Namespace({
    get: (name) => LOOP_FIELDS.get(name)?.(index, items),
    set: () => {
      throw new TypeError("it sets a field of loop");
    },
  });
}

function parseFor(tokens: Tokens): Statement {
  const assign = parseTarget(tokens);
  tokens.expect("in");
  const iterable = parseTuple(tokens, parseLogic);
  const condition = tokens.take("if") ? parseExpression(tokens) : undefined;
  const body = parseBranch(tokens, "else", "endfor");
  const other = parseElse(tokens, "endfor");
  return (outer, output) => {
    const scopeOf = (item: Value): Scope => {
      const scope = within(outer);
      assign(scope, item);
      return scope;
    };
    const items = itemsOf(iterable(outer)).filter(
      (item) => !condition || isTrue(condition(scopeOf(item))),
    );
    // Jinja runs `else` unless the body has reached its end at least once.
    let hasFinished = false;
    for (const [index, item] of items.entries()) {
      const scope = scopeOf(item);
      scope.variables.set("loop", loopAt(items, index));
      const exit = body(scope, output);
      hasFinished ||= exit === undefined;
      if (exit === "break") {
        break;
      }
    }
    return hasFinished ? undefined : other?.(within(outer), output);
  };
}

/** A block whose text goes through filters. */
function parseFiltered(
  tokens: Tokens,
  end: string,
  hasFirstFilter = false,
): Expression {
  let body: Expression;
  const text: Expression = (scope) => body(scope);
  const filtered = parseFilters(
    tokens,
    hasFirstFilter ? parseFilter(tokens, text) : text,
  );
  body = captured(parseBlock(tokens, end));
  return filtered;
}

function parseSet(tokens: Tokens): Statement {
  const assign = parseTarget(tokens);
  const isInline = tokens.take("=");
  const value = isInline ? parseTuple(tokens) : parseFiltered(tokens, "endset");
  if (isInline) {
    tokens.expect("%}");
  }
  return (scope) => {
    assign(scope, value(scope));
    return undefined;
  };
}

type Parameter = [name: string, fallback: Expression | undefined];

function parseParameters(tokens: Tokens, closing: string): Parameter[] {
  return tokens.listUntil(closing, () => [
    tokens.name(),
    tokens.take("=") ? parseExpression(tokens) : undefined,
  ]);
}

function macroOf(
  parameters: Parameter[],
  [body, words]: [Statement, string[]],
  outer: Scope,
): Callable {
  return (args, { caller, ...keywords }) => {
    const names = parameters.map(([name]) => name);
    const others = Object.entries(keywords).filter(
      ([name]) => !names.includes(name),
    );
    const scope = within(outer, [
      ["caller", caller],
      ["varargs", tuple(args.slice(names.length))],
      ["kwargs", new Map(others)],
    ]);
    if (
      (args.length > names.length && !words.includes("varargs")) ||
      (others.length > 0 && !words.includes("kwargs"))
    ) {
      throw new TypeError("it passes a macro an unknown argument");
    }
    for (const [index, [name, fallback]] of parameters.entries()) {
      const value =
        index < args.length
          ? args[index]
          : Object.hasOwn(keywords, name)
            ? keywords[name]
            : fallback?.(scope);
      scope.variables.set(name, value);
    }
    return captured(body)(scope);
  };
}

function parseMacro(tokens: Tokens): Statement {
  const name = tokens.name();
  tokens.expect("(");
  const parameters = parseParameters(tokens, ")");
  const body = tokens.withWords(() => parseBlock(tokens, "endmacro"));
  return (scope) =>
    void scope.variables.set(name, macroOf(parameters, body, scope));
}

function parseCall(tokens: Tokens): Statement {
  const parameters = tokens.take("(") ? parseParameters(tokens, ")") : [];
  const [macro, given] = [variable(tokens.name()), parseArguments(tokens)];
  const body = tokens.withWords(() => parseBlock(tokens, "endcall"));
  return printing((scope) => {
    const [args, keywords] = given(scope);
    return call(macro(scope), args, {
      ...keywords,
      caller: macroOf(parameters, body, scope),
    });
  });
}

function parseWith(tokens: Tokens): Statement {
  const settings = parseParameters(tokens, "%}");
  const body = parseBody(tokens, "endwith");
  tokens.expect("{%", "endwith", "%}");
  return (scope, output) =>
    body(
      within(
        scope,
        settings.map(([name, value]) => [name, value?.(scope)]),
      ),
      output,
    );
}

function leaving(exit: "break" | "continue"): (tokens: Tokens) => Statement {
  return (tokens) => {
    tokens.expect("%}");
    return () => exit;
  };
}

const TAGS = new Map<string, (tokens: Tokens) => Statement>([
  ["if", parseIf],
  ["for", parseFor],
  ["set", parseSet],
  ["macro", parseMacro],
  ["call", parseCall],
  ["with", parseWith],
  ["break", leaving("break")],
  ["continue", leaving("continue")],
  ["filter", (tokens) => printing(parseFiltered(tokens, "endfilter", true))],
  // transformers marks the assistant's text with this, for training.
  [
    "generation",
    (tokens) => printing(captured(parseBlock(tokens, "endgeneration"))),
  ],
]);

function parseStatement(tokens: Tokens): Statement {
  if (tokens.take("{{")) {
    const expression = parseTuple(tokens);
    tokens.expect("}}");
    return printing(expression);
  }
  if (tokens.take("{%")) {
    const parse = TAGS.get(tokens.peek()?.text ?? "") ?? tokens.fail();
    tokens.next();
    return parse(tokens);
  }
  const { text } = tokens.next();
  return printing(() => text);
}

/** The variables may hold text, booleans, null, arrays and objects. */
export function compileTemplate(
  template: string,
): (variables: Record<string, unknown>) => string {
  const render = captured(
    withinTime(TIMEOUT_MS, () => parseBody(new Tokens(template))),
  );
  const globals = {
    variables: new Map<string, Value>(Object.entries(GLOBALS)),
  };
  return (variables) => {
    const given = Object.entries({
      tools: null,
      documents: null,
      ...variables,
    });
    return withinTime(TIMEOUT_MS, () =>
      render(
        within(
          globals,
          given.map(([name, value]) => [name, fromJson(value)]),
        ),
      ),
    );
  };
}
