// The functions that ScriptEngine calls. Each returns a string and, except for describeError(),
// takes one. `host.progress` is shared with the engine's watchdog: element 0 counts the calls to
// user scripts, and element 1 is the batch index of the current document.
globalThis.shunt = ((host, loadModule) => {
  'use strict';
  const { parse, stringify } = JSON;
  const progress = host.progress;
  const mutators = { data: [], index: [], template: [] };
  const filters = {};
  let comparator, scriptArguments;

  // Scripts must be deterministic, because a document is mutated again for retries and for
  // verification. Date therefore reports `startTimeMs` as the current time, and Math.random() is
  // seeded with `startTimeMs` and the document's index and id.
  let startTimeMs, seedIndex = '', seedId = '', randomState;
  const NativeDate = Date;
  globalThis.Date = function Date(...args) {
    if (!new.target) return new NativeDate(startTimeMs).toString();
    if (new.target === Date && args.length === 1) return new NativeDate(args[0]);
    return Reflect.construct(NativeDate, args.length ? args : [startTimeMs],
                             new.target === Date ? NativeDate : new.target);
  };
  Object.assign(Date, { prototype: NativeDate.prototype, UTC: NativeDate.UTC,
                        parse: NativeDate.parse, now: () => startTimeMs });
  Math.random = () => {
    const mask = (1n << 64n) - 1n;
    const mixBits = (state) => {
      state = ((state ^ (state >> 31n)) * 0xbf58476d1ce4e5b9n) & mask;
      return state ^ (state >> 29n);
    };
    if (randomState === undefined) {
      randomState = BigInt(startTimeMs);
      for (const character of `${seedIndex}/${seedId}`) {
        randomState = mixBits(randomState + BigInt(character.codePointAt(0)));
      }
    }
    randomState = (randomState + 0x9e3779b97f4a7c15n) & mask;
    return Number(mixBits(mixBits(randomState)) >> 11n) / 2 ** 53;
  };

  const logValues = (...values) => host.log(
    values.map((value) => (typeof value === 'object' ? stringify(value) : String(value))).join(' '));
  Object.assign(globalThis, {
    global: globalThis,
    process: { env: {} },
    console: { log: logValues, info: logValues, warn: logValues, error: logValues, debug: logValues },
  });

  let currentFile = '';
  function enterScript(script) {
    currentFile = script.file;
    progress[0]++;
    return script.module;
  }

  function loadScript(path) {
    enterScript({ file: path });
    const module = loadModule(path);
    return { file: path, module: module?.__esModule ? module.default : module };
  }

  function checkCondition(condition, message) {
    if (!condition) throw { message };
  }

  function isEmpty(value) {
    if (value === null || value === undefined) return true;
    checkCondition(typeof value === 'object' && typeof value.then !== 'function',
                   'mutate must return an object synchronously, or null to drop its input');
    for (const _ in value) return false;
    return true;
  }

  function applyMutators(value, mutatorScripts) {
    for (let i = 0; i < mutatorScripts.length; i++) {
      const mutator = enterScript(mutatorScripts[i]);
      const mutatorArguments = scriptArguments ?? mutator.arguments ?? {};
      if (!mutator.predicate(value, mutatorArguments)) continue;
      value = mutator.mutate(value, mutatorArguments);
      if (isEmpty(value)) return null;
    }
    return value;
  }

  function loadFilter({ path, pattern }) {
    if (path === undefined) {
      const regex = new RegExp(pattern);
      return { file: pattern, module: ({ name }) => regex.test(name) };
    }
    const { module } = loadScript(path);
    const predicate = module instanceof RegExp ? ({ name }) => name.search(module) >= 0
      : typeof module === 'function' ? module : module?.predicate?.bind(module);
    checkCondition(typeof predicate === 'function',
                   'a filter must export a function, or an object with type and predicate');
    return { file: path, module: predicate };
  }

  function configureRuntime(configJson) {
    const config = parse(configJson);
    ({ clock: startTimeMs, args: scriptArguments } = config);
    for (const script of config.mutators.map(loadScript)) {
      const { type, predicate, mutate } = enterScript(script) ?? {};
      checkCondition(Object.hasOwn(mutators, type),
                     "a mutator's type must be data, index or template");
      checkCondition(typeof predicate === 'function' && typeof mutate === 'function',
                     'a mutator must export the functions predicate and mutate');
      mutators[type].push(script);
    }
    for (const kind in config.filters) filters[kind] = loadFilter(config.filters[kind]);
    if (config.comparator) {
      comparator = loadScript(config.comparator);
      checkCondition(typeof comparator.module === 'function',
                     'a comparator must export a function');
    }
    return stringify(Object.keys(mutators).filter((type) => mutators[type].length > 0));
  }

  const toPlainString = (value) => (value === undefined || value === null ? '' : String(value));

  // The first line of `payload` is a JSON array of the index name followed by the type, id, routing
  // and parent of each document. Each further line is the _source of one document.
  //
  // The first output line is a JSON array with one result for each document. Each further line is a
  // modified _source. A result is null if the document is dropped. Otherwise it is `modifiedFlag`
  // (1 if _source was modified, else 0), [modifiedFlag, index] if only the index of the key changed,
  // or [modifiedFlag, index, type, id, routing, parent].
  function mutateDocuments(payload) {
    const lines = payload.split('\n');
    const keyFields = parse(lines[0]);
    const index = seedIndex = keyFields[0];
    const mutationResults = [];
    const outputLines = [''];
    for (let i = 1; i < lines.length; i++) {
      progress[1] = i - 1;
      const type = keyFields[4 * i - 3], id = keyFields[4 * i - 2];
      const routing = keyFields[4 * i - 1], parent = keyFields[4 * i];
      const hit = { _index: index, _type: type, _id: id, _source: parse(lines[i]) };
      if (routing !== '') hit._routing = routing;
      if (parent !== '') hit._parent = parent;
      seedId = id;
      randomState = undefined;
      const result = applyMutators(hit, mutators.data);
      if (result === null) {
        mutationResults.push(null);
        continue;
      }
      const source = stringify(result._source);
      checkCondition(source?.[0] === '{', 'mutate must return a document whose _source is an object');
      const modifiedFlag = +(source.length > lines[i].length ||
                             (source !== lines[i] && source !== stringify(parse(lines[i]))));
      if (modifiedFlag) outputLines.push(source);
      if (result._id !== id || result._type !== type ||
          toPlainString(result._routing) !== routing || toPlainString(result._parent) !== parent) {
        const targetKey = [result._index, result._type, result._id, result._routing, result._parent];
        mutationResults.push([modifiedFlag, ...targetKey.map(toPlainString)]);
      } else {
        mutationResults.push(
          result._index === index ? modifiedFlag : [modifiedFlag, toPlainString(result._index)]);
      }
    }
    outputLines[0] = stringify(mutationResults);
    return outputLines.join('\n');
  }

  const makeResourceMutator = (type) => (resourceJson) => {
    const resource = parse(resourceJson);
    [seedIndex, seedId, randomState] = [resource.name, '', undefined];
    const result = applyMutators(resource, mutators[type]);
    checkCondition(result === null || typeof result.name === 'string',
                   'mutate must return an object whose name is a string');
    return stringify(result);
  };
  const makeFilter = (kind) => (metadataJson) =>
    stringify(!!enterScript(filters[kind])(parse(metadataJson), scriptArguments ?? {}));

  return {
    configureRuntime,
    mutateDocuments,
    mutateIndex: makeResourceMutator('index'),
    mutateTemplate: makeResourceMutator('template'),
    filterIndex: makeFilter('index'),
    filterType: makeFilter('type'),
    sortIndices: (namesJson) =>
      stringify(parse(namesJson).sort((lhs, rhs) => enterScript(comparator)(lhs, rhs))),
    // Returns a JSON array of the current script's file, the message of `error` and its stack trace.
    describeError: (error) => stringify([
      currentFile,
      error instanceof Error ? String(error) : String(error?.message ?? error),
      `${error instanceof SyntaxError ? `@${error.sourceURL}:${error.line}` : ''}\n${error?.stack}`,
    ]),
  };
})(host, loadModule);
delete globalThis.host;
delete globalThis.loadModule;
