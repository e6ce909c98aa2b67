// What two more obvious layouts would cost: each adds its writes to the real one, a statement a batch.

const onPromoteAndRecord = (promote, record) => `
  create function on_promote() returns trigger language plpgsql as $$ begin ${promote}; return null; end $$;
  create trigger on_promote after insert on outfence.claims for each row execute function on_promote();
  create function on_record() returns trigger language plpgsql as $$ begin ${record}; return null; end $$;
  create trigger on_record after insert on outfence.outcomes referencing new table as recorded
    for each statement execute function on_record();`;

export const LAYOUTS = {
  'status column': onPromoteAndRecord(
    `update outfence.ledger set reason = 'sending' where id = any (new.effect_ids)`,
    `update outfence.ledger set reason = 'delivered' where id = any (array(select effect_id from recorded))`,
  ),
  'event rows': onPromoteAndRecord(
    `insert into outfence.events (workflow_id, epoch, effect_id, type) select unnest(new.workflow_ids), 1, unnest(new.effect_ids), 'attempted'`,
    `insert into outfence.events (workflow_id, epoch, effect_id, type) select effect_id, 1, effect_id, 'committed' from recorded`,
  ),
};
