import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    globalSetup: 'test/support/cluster.ts',
    testTimeout: 60_000,
    hookTimeout: 60_000,
    maxWorkers: 2,
    expect: { poll: { timeout: 20_000, interval: 20 }, requireAssertions: true },
    // Tests run the built package, as users and child processes do.
    server: { deps: { external: [/\/dist\//] } },
  },
});
