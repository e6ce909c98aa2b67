const PLACEHOLDER = /\{\{([A-Za-z_]\w*)\}\}|\{([A-Za-z_]\w*)\}/g;

export function placeholdersIn(argv: readonly string[]): Set<string> {
  return new Set(argv.flatMap((part) => [...part.matchAll(PLACEHOLDER)].flatMap((found) => found[2] ?? [])));
}

/** Puts the arguments into a command's template, or says why not. A value never becomes more than one argument. */
export function buildArgv(template: readonly string[], args: Record<string, string | number>, allowOptions: boolean): string[] | string {
  const wanted = placeholdersIn(template);
  const missing = [...wanted].find((name) => !Object.hasOwn(args, name));
  if (missing !== undefined) return `the argument "${missing}" is missing`;
  const extra = Object.keys(args).find((name) => !wanted.has(name));
  if (extra !== undefined) return `the command takes no argument "${extra}"`;

  const argv = template.map((part) =>
    part.replace(PLACEHOLDER, (_whole, escaped: string | undefined, name: string) => (escaped ? `{${escaped}}` : String(args[name]))));
  const option = template.find((part, i) => argv[i]!.startsWith('-') && !part.startsWith('-'));
  return option === undefined || allowOptions ? argv : `the value for ${option} starts with "-", so it would be read as an option`;
}
