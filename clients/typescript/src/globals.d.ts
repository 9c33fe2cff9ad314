// What the client uses of Node beyond the web's APIs, so that compiling it needs no package.
declare function setImmediate(callback: () => void): unknown;
