/* A model of backends/elastic/agreement.h, for the model checker spin. check.sh runs it.
 *
 * It checks that the established rosters form one chain, so that no two sides both go on. It allows
 * more than the real protocol does: a process may begin a new attempt at any time, apply to any
 * member of its roster, and be taken for silent while it is well. Any process may die.
 *
 * It assumes that whoever is taken for silent has doubts from then on, until it has completed a
 * call with all of its generation. Founding a job is not modelled: roster 0 exists at the start.
 *
 * MISTAKE plants a fault, which spin must find. */

/* Set these: PROCESSES, up to 4; FOUNDERS, how many of them are in roster 0; and ROSTERS, up to 4. */

#define FORGETS_OFFERS 1
#define TRUSTS_ALL_DEATHS 2
#define ANY_HALF_WILL_DO 3
#define NEVER_GETS_FAR 4 /* No fault, but a claim that is false unless the model is too narrow. */

#define NONE 255
#define ALL ((1 << PROCESSES) - 1)
#define has(set, index) (((set) >> (index)) & 1)
#define count(set) (has(set, 0) + has(set, 1) + has(set, 2) + has(set, 3))
#define first(set) ((set) & (0 - (set)))

/* Rosters, in the order in which they were offered. */
byte offered = 1;
byte members[4];
byte generation[4];
byte seated[4];    /* The members that may still accept it. */
byte accepted[4];  /* The members that have ever accepted it. */
byte ancestors[4]; /* The rosters of which it had a quorum, and their ancestors. */
byte established = 1;

/* Processes. */
byte alive = ALL;
byte applying;
byte doubting;           /* Until it next establishes a roster. */
byte was_silent;         /* Until its next call. */
byte roster[4];
byte offers[4];
byte taken[4];   /* The offer of this attempt. */

hidden byte r, p, precedents, needed, is_quorum, next;

inline begin_attempt() {
  for (r : 0 .. ROSTERS - 1) { seated[r] = seated[r] & ~(1 << me) }
  applying = applying | (1 << me);
  taken[me] = NONE
}

inline drop_old_offers() {
  for (r : 0 .. ROSTERS - 1) {
    if
    :: generation[r] <= generation[roster[me]] -> offers[me] = offers[me] & ~(1 << r)
    :: else
    fi
  }
  skip /* A d_step must not end with a loop. */
}

inline accept(offer) {
  offers[me] = offers[me] | (1 << offer);
  accepted[offer] = accepted[offer] | (1 << me);
  seated[offer] = seated[offer] & ~(1 << me);
  taken[me] = offer;
  applying = applying & ~(1 << me)
}

/* `side` has applied. Whoever else is in a precedent is dead, or is taken for silent. */
inline lead() {
  precedents = 1 << roster[me];
  for (p : 0 .. PROCESSES - 1) {
    if
    :: has(side, p) && MISTAKE != FORGETS_OFFERS -> precedents = precedents | offers[p]
    :: else
    fi
  }
  needed = 0;
  for (r : 0 .. ROSTERS - 1) { needed = needed | (has(precedents, r) -> members[r] : 0) }
  was_silent = was_silent | (needed & alive & ~side);
  doubting = doubting | ((needed & alive & ~side) != 0 -> 1 << me : 0);

  is_quorum = 1;
  next = 0;
  for (r : 0 .. ROSTERS - 1) {
    if
    :: has(precedents, r) ->
      is_quorum = is_quorum &&
        (2 * count(side & members[r]) > count(members[r]) ||
         (2 * count(side & members[r]) == count(members[r]) &&
          ((side & first(members[r])) != 0 || MISTAKE == ANY_HALF_WILL_DO)) ||
         ((members[r] & alive & ~side) == 0 &&
          (((doubting | was_silent) & side) == 0 || MISTAKE == TRUSTS_ALL_DEATHS)));
      next = (generation[r] >= next -> generation[r] + 1 : next)
    :: else
    fi
  }
  if
  :: is_quorum ->
    members[offered] = side;
    seated[offered] = side;
    generation[offered] = next;
    ancestors[offered] = precedents;
    for (r : 0 .. ROSTERS - 1) {
      ancestors[offered] = ancestors[offered] | (has(precedents, r) -> ancestors[r] : 0)
    }
    accept(offered);
    offered++;
    if
    :: offered == ROSTERS ->
      doubting = 0;
      was_silent = 0;
      for (p : 0 .. PROCESSES - 1) { offers[p] = 0; roster[p] = 0 }
    :: else
    fi
  :: else
  fi
}

inline establish() {
  for (r : 0 .. ROSTERS - 1) {
    assert(!has(established, r) || r == taken[me] ||
           has(ancestors[taken[me]], r) || has(ancestors[r], taken[me]))
  }
  assert(MISTAKE != NEVER_GETS_FAR || members[taken[me]] != 1 << (PROCESSES - 1));
  established = established | (1 << taken[me]);
  roster[me] = (generation[taken[me]] > generation[roster[me]] -> taken[me] : roster[me]);
  offers[me] = 0;
  taken[me] = NONE;
  doubting = doubting & ~(1 << me)
}

#define is_in(q, index) (has(alive & ~applying, q) && taken[q] == NONE && roster[q] == index)
#define is_running(index) \
  ((members[index] & ~(is_in(0, index) | is_in(1, index) << 1 | is_in(2, index) << 2 | is_in(3, index) << 3)) == 0)
#define shares(q) (roster[q] == roster[me])
#define applicants (alive & applying & (shares(0) | shares(1) << 1 | shares(2) << 2 | shares(3) << 3))
/* After the last offer, only what leads to its establishment can matter. */
#define is_open (offered < ROSTERS)
#define may_learn(q) (is_open && has(alive, q) && generation[roster[q]] > generation[roster[me]])
#define may_accept(index) (has(applying & seated[index], me))

proctype Process(byte me) {
  byte side;
  do
  :: d_step { is_open && !has(applying, me) -> begin_attempt() }
  :: d_step { may_learn(0) -> roster[me] = roster[0]; drop_old_offers() }
  :: d_step { may_learn(1) -> roster[me] = roster[1]; drop_old_offers() }
  :: d_step { may_learn(2) -> roster[me] = roster[2]; drop_old_offers() }
  :: d_step { may_learn(3) -> roster[me] = roster[3]; drop_old_offers() }
  :: atomic {
       has(applying & members[roster[me]], me) && is_open ->
       select(side : 1 .. ALL);
       d_step {
         side = (side & applicants) | (1 << me);
         lead();
         side = 0
       }
     }
  :: d_step { may_accept(1) -> accept(1) }
  :: d_step { may_accept(2) -> accept(2) }
  :: d_step { may_accept(3) -> accept(3) }
  :: d_step { taken[me] != NONE && accepted[taken[me]] == members[taken[me]] -> establish() }
  :: d_step { is_open && has(was_silent & members[roster[me]], me) && is_running(roster[me]) ->
              was_silent = was_silent & ~(1 << me) }
  :: d_step {
       is_open ->
       /* What the dead knew does not matter any more. */
       begin_attempt();
       applying = applying & ~(1 << me);
       doubting = doubting & ~(1 << me);
       was_silent = was_silent & ~(1 << me);
       roster[me] = 0;
       offers[me] = 0;
       alive = alive & ~(1 << me)
     };
     break
  od
}

init {
  byte q;
  atomic {
    members[0] = (1 << FOUNDERS) - 1;
    applying = ALL & ~members[0];
    for (q : 0 .. PROCESSES - 1) {
      taken[q] = NONE;
      run Process(q)
    }
  }
}
