import { Readable } from 'node:stream';
import SMTPConnection from 'nodemailer/lib/smtp-connection';
import { messageOf, type SendAnswer, type SendContext } from '../../src/adapter/index.js';

export interface Server {
  options: SMTPConnection.Options;
  auth: { user: string; pass: string } | undefined;
}

export interface Message {
  envelope: SMTPConnection.Envelope;
  bytes: Buffer;
  messageId: string;
}

/** Until `data`, the final dot has not been written, so the server cannot have the message. */
type Stage = 'connect' | 'envelope' | 'data';

function setback(stage: Stage, error: SMTPConnection.SMTPError): SendAnswer {
  const reason = messageOf(error);
  const code = error.responseCode;
  if (stage === 'data' && !(error.code === 'EMESSAGE' && code !== undefined && code >= 400)) return { outcome: 'uncertain', reason };
  // The server is unreachable, closing down, or will not take these credentials or this sender.
  const serversFault = stage === 'connect' || code === 421 || code === 530 || (error.command === 'MAIL FROM' && code !== undefined && code !== 552);
  if (serversFault) return { outcome: 'retry', reason, pause: true };
  const permanent = code === undefined ? error.code === 'EMESSAGE' || error.code === 'EENVELOPE' : code >= 500;
  return permanent ? { outcome: 'refused', reason } : { outcome: 'retry', reason };
}

function receipt({ accepted, rejected, rejectedErrors = [], response, serverMessageId }: SMTPConnection.SentMessageInfo, messageId: string): SendAnswer {
  const result = { messageId: serverMessageId ?? messageId, accepted, response };
  if (rejected.length === 0) return { outcome: 'delivered', result };
  const refusals = rejectedErrors.map((error) => `${error.recipient} (${error.response})`).join(', ');
  return { outcome: 'uncertain', partial: true, reason: `sent to ${accepted.join(', ')}, but not to ${refusals}`, result: { ...result, rejected } };
}

/** Sends one message on a connection of its own. The client's errors do not tell the stage, so it is tracked here. */
export function transmit(server: Server, message: Message, context: SendContext): Promise<SendAnswer> {
  return new Promise((resolve) => {
    const connection = new SMTPConnection(server.options);
    let stage: Stage = 'connect';
    let answered = false;
    const answer = (given: SendAnswer, politely = false): void => {
      if (answered) return;
      answered = true;
      context.signal.removeEventListener('abort', abort);
      if (politely) connection.quit();
      connection.close();
      resolve(given);
    };
    const fail = (error: SMTPConnection.SMTPError): void => answer(setback(stage, error));
    const abort = (): void => fail(context.signal.reason as Error);

    // The client reads this only after the server has asked for the data.
    const body = new Readable({
      read(): void {
        if (answered || !context.claimed()) return answer({ outcome: 'retry' });
        stage = 'data';
        this.push(message.bytes);
        this.push(null);
      },
    });
    const send = (): void => {
      stage = 'envelope';
      connection.send({ ...message.envelope, size: message.bytes.length }, body, (error, info) =>
        error ? fail(error) : answer(receipt(info, message.messageId), true));
    };

    if (context.signal.aborted) return abort();
    context.signal.addEventListener('abort', abort);
    connection.on('error', fail).on('end', () => setImmediate(fail, new Error('the server closed the connection')));
    connection.connect((error) => {
      if (error) fail(error);
      else if (server.auth) connection.login({ ...server.auth }, (refusal) => (refusal ? fail(refusal) : send()));
      else send();
    });
  });
}
