// A CommonJS loader for user scripts: require() resolves files, JSON and packages in node_modules.
// `host.read(path)` returns a file's text, or undefined if there is no such file.
// `host.evaluate(text, path)` evaluates JavaScript source.
globalThis.loadModule = ((host) => {
  'use strict';
  const moduleCache = new Map();

  const getDirectory = (path) => path.slice(0, path.lastIndexOf('/'));

  function normalizePath(path) {
    const segments = [];
    for (const segment of path.split('/')) {
      if (segment === '..') segments.pop();
      else if (segment !== '' && segment !== '.') segments.push(segment);
    }
    return '/' + segments.join('/');
  }

  const isFile = (path) => moduleCache.has(path) || host.read(path) !== undefined;
  const resolveFile = (path) =>
    ['', '.js', '.cjs', '.json'].map((extension) => path + extension).find(isFile);

  function resolveFileOrDirectory(path) {
    const file = resolveFile(path);
    if (file) return file;
    const { main } = JSON.parse(host.read(path + '/package.json') ?? '{}');
    const mainPath = main && normalizePath(`${path}/${main}`);
    return (mainPath && (resolveFile(mainPath) ?? resolveFile(mainPath + '/index'))) ||
      resolveFile(path + '/index');
  }

  function resolveModule(name, baseDirectory) {
    if (/^(\.\.?(\/|$)|\/)/.test(name)) {
      const path = name[0] === '/' ? name : `${baseDirectory}/${name}`;
      return resolveFileOrDirectory(normalizePath(path));
    }
    for (let directory = baseDirectory; ; directory = getDirectory(directory)) {
      const modulePath = resolveFileOrDirectory(normalizePath(`${directory}/node_modules/${name}`));
      if (modulePath || directory === '') return modulePath;
    }
  }

  // Rewrites `import` and `export default` statements to CommonJS and preserves line numbers.
  // Scripts for early chillastic versions use them, because those versions ran Babel.
  const convertToCommonJs = (text) => text
    .replace(/^([ \t]*)import\s+(?:\*\s+as\s+)?([\w$]+|\{[^}]*\})\s+from\s+(['"].+?['"])/gm,
      (_, indent, bindings, specifier) =>
        `${indent}const ${bindings.replace(/ as /g, ': ')} = require(${specifier})`)
    .replace(/^([ \t]*)export\s+default\s/m, '$1module.exports = ');

  function compileModule(text, path) {
    const compileWrapper = (body) => host.evaluate(
      `(function (exports, require, module, __filename, __dirname) {${body}\n})`, path);
    const body = text.replace(/^#!/, '//');
    try {
      return compileWrapper(body);
    } catch {
      return compileWrapper(convertToCommonJs(body));
    }
  }

  function loadModule(path) {
    if (moduleCache.has(path)) return moduleCache.get(path).exports;
    const text = host.read(path);
    if (text === undefined) throw new Error(`cannot read module file ${path}`);
    const pathByName = new Map();
    const require = (name) => {
      if (!pathByName.has(name)) pathByName.set(name, resolveModule(name, getDirectory(path)));
      if (pathByName.get(name)) return loadModule(pathByName.get(name));
      throw new Error(`cannot find module '${name}'; install it in a node_modules directory next ` +
                      "to the script. Node's built-in modules are not available");
    };
    const module = { exports: {}, require };
    moduleCache.set(path, module);
    try {
      if (path.endsWith('.json')) module.exports = JSON.parse(text);
      else compileModule(text, path).call(module.exports, module.exports, require, module, path,
                                          getDirectory(path));
    } catch (error) {
      moduleCache.delete(path);
      throw error;
    }
    return module.exports;
  }

  return loadModule;
})(host);
