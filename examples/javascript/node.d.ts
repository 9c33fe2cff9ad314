// What the example uses of Node beyond the web's APIs, so that checking its types needs no package.
declare const process: { env: Record<string, string | undefined> };
