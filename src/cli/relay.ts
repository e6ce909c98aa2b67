import { type Command, Option } from 'commander';
import { type GlobalOptions, openOutbox } from './context.js';

export function addRelayCommand(program: Command): void {
  program
    .command('relay')
    .description('deliver effects until stopped, logging JSON lines')
    .addOption(new Option('--log-level <level>', 'least level to log').choices(['debug', 'info', 'warn', 'error', 'silent']).default('info'))
    .action(async ({ logLevel }: { logLevel: string }, command: Command) => {
      const signalled = new Promise<string>((resolve) => {
        const onSignal = (signal: string): void => {
          // A second signal ends the process at once, which is as safe as a crash.
          process.off('SIGINT', onSignal).off('SIGTERM', onSignal);
          resolve(signal);
        };
        process.on('SIGINT', onSignal).on('SIGTERM', onSignal);
      });
      const [{ loadConfig }, { createLogger }] = await Promise.all([import('../config/file.js'), import('../relay/logger.js')]);
      const config = await loadConfig(command.optsWithGlobals<GlobalOptions>().config);
      const logger = createLogger(logLevel, 1);
      const outbox = await openOutbox(command);
      const starting = outbox.startRelay({ ...config, logger });
      const relay = await Promise.race([starting, signalled.then(() => undefined)]);

      logger.info({ signal: await signalled }, 'stopping');
      const stopped = await relay?.stop();
      // Neither an adapter that ignores its signal nor a silent connection may keep the process.
      process.exit(stopped?.unrecorded ? 1 : 0);
    });
}
