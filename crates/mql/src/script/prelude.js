// The types that MongoDB gives scripts. Values come and go as Extended JSON.
(() => {
  const wrapper = (name, tag, methods) => {
    const make = function (value) {
      return Object.create(make.prototype, { [tag]: { value: String(value) } });
    };
    const standard = { toJSON() { return { [tag]: this[tag] }; }, toString() { return `${name}("${this[tag]}")`; } };
    Object.defineProperties(Object.assign(make.prototype, standard), Object.getOwnPropertyDescriptors(methods));
    return (globalThis[name] = make);
  };
  const numeric = (tag) => ({ valueOf() { return Number(this[tag]); }, toNumber() { return Number(this[tag]); } });
  const wrappers = {
    $oid: wrapper("ObjectId", "$oid", {
      get str() { return this.$oid; },
      valueOf() { return this.$oid; },
      equals(other) { return this.$oid === other?.$oid; },
      getTimestamp() { return new Date(1000 * parseInt(this.$oid.slice(0, 8), 16)); },
    }),
    $numberLong: wrapper("NumberLong", "$numberLong", numeric("$numberLong")),
    $numberDecimal: wrapper("NumberDecimal", "$numberDecimal", {}),
  };
  wrapper("NumberInt", "$numberInt", numeric("$numberInt"));
  Array.sum = (values) => (values.length ? values.reduce((sum, value) => sum + value) : null);
  Array.avg = (values) => (values.length ? Array.sum(values) / values.length : null);
  Object.assign(globalThis, {
    ISODate: (text) => (text === undefined ? new Date() : new Date(text)),
    isNumber: (value) => typeof value === "number",
    isString: (value) => typeof value === "string",
    isObject: (value) => typeof value === "object",
    print() {},
    // It spins, since only a script that runs can be interrupted.
    sleep(millis) { for (const end = Date.now() + millis; Date.now() < end; ); },
  });

  // Any other type stays as its Extended JSON, and so passes through unchanged.
  const opaque = new WeakSet();
  const OPAQUE = ["$binary", "$timestamp", "$minKey", "$maxKey", "$code", "$symbol", "$dbPointer", "$undefined"];
  const revive = (_, value) => {
    if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
    const [tag] = Object.keys(value);
    if (tag === "$numberInt" || tag === "$numberDouble") return Number(value[tag]);
    if (tag === "$date") return new Date(value.$date.valueOf());
    if (tag === "$regularExpression") return new RegExp(value[tag].pattern, value[tag].options.replace(/[^ims]/g, ""));
    if (OPAQUE.includes(tag)) opaque.add(value);
    return Object.hasOwn(wrappers, tag) ? wrappers[tag](value[tag]) : value;
  };
  const spell = (value) => {
    if (typeof value === "number") return { $numberDouble: Object.is(value, -0) ? "-0.0" : String(value) };
    if (typeof value === "function") return { $code: String(value) };
    if (value === undefined) return { $undefined: true };
    if (value instanceof Date) return { $date: { $numberLong: String(value.getTime()) } };
    if (value instanceof RegExp) return { $regularExpression: { pattern: value.source, options: value.flags } };
    if (typeof value !== "object" || value === null || opaque.has(value) || value.toJSON) return value;
    if (Array.isArray(value)) return value.map(spell);
    return Object.fromEntries(Object.entries(value).map(([name, field]) => [name, spell(field)]));
  };

  // Code is a function, or the body of one, or an expression.
  const compile = (code) => {
    if (/^\s*(function\b|(\([^()]*\)|\w+)\s*=>)/.test(code)) return new Function(`return (${code.replace(/;\s*$/, "")}\n)`)();
    try {
      return new Function(`return (${code.replace(/;\s*$/, "")}\n)`);
    } catch {
      // Statements with no `return` give the value of the last.
      return new Function(/\breturn\b/.test(code) ? code : `return eval(${JSON.stringify(code)})`);
    }
  };
  // The variables of `scope` keep their values from one call to the next.
  let hasEntered = false;
  const enter = (scope) => {
    if (!hasEntered) Object.assign(globalThis, scope);
    hasEntered = true;
  };
  const roles = {
    where: ([test], doc) => Boolean(test.call((globalThis.obj = doc))),
    function: ([body], values) => body(...values),
    accumulator([init, accumulate, finalize], first, each) {
      const state = each.reduce((state, values) => accumulate(state, ...values), init(...first));
      return finalize ? finalize(state) : state;
    },
    map([map], doc, scope) {
      const emitted = [];
      enter(scope);
      // A copy, since the script may go on to change the value.
      globalThis.emit = (key, value) => void emitted.push(JSON.parse(JSON.stringify(spell({ key: key ?? null, value: value ?? null })), revive));
      map.call(doc);
      return emitted;
    },
    reduce([reduce, finalize], key, values, scope) {
      enter(scope);
      const value = reduce(key, values);
      return (finalize ? finalize(key, value) : value) ?? null;
    },
  };
  return (role, codes) => {
    const functions = codes.map(compile);
    return (values) => JSON.stringify({ result: spell(roles[role](functions, ...JSON.parse(values, revive))) });
  };
})();
