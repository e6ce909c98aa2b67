import { randomBytes } from 'node:crypto';
import { createOutbox } from 'outfence';
import pg from 'pg';
import { startPostgres } from '../../scripts/postgres.js';

/** One server, and a migrated database that each test copies. */
export default async function setup(project) {
  const given = process.env.TEST_DATABASE_URL;
  const server = given ? { url: given, stop: async () => {} } : await startPostgres({ max_connections: 300 });
  const template = `outfence_test_${randomBytes(4).toString('hex')}`;
  const admin = new pg.Client(server.url);
  await admin.connect();
  await admin.query(`create database ${template} template template0 encoding 'UTF8'`);
  const outbox = createOutbox({ database: Object.assign(new URL(server.url), { pathname: template }).href });
  await outbox.migrate();
  await outbox.close();
  project.provide('cluster', { url: server.url, template });

  return async () => {
    await admin.query(`drop database ${template} with (force)`);
    await admin.end();
    await server.stop();
  };
}
