/* The greedy decision on loop_model.h: the outputs over a horizon that cost least, of which the first is taken.
 *
 * Each output is constant over blocks that grow longer. Gauss-Newton steps, each within the outputs' bounds, minimise
 * the squares of the errors, of the moves, of the use, and of whatever lies outside a band.
 */

/* For each reading, in its own units. Its set point's place is -1 if it has none. */
enum loop_aim {
    A_SET_POINT, A_HAS_SCHEDULE, A_WEIGHT, A_LOW, A_HIGH,
    A_EFFORT, /* the sign of a change that takes more of the outputs, or 0 */
    A_QUIET,  /* an error that noise could explain */
    A_OWNER,  /* the output that does most for it, or -1 */
    A_FIELDS
};
/* For each output. After its range, all are in shares of that. */
enum loop_output { O_SOURCE, O_LOW, O_HIGH, O_REST, O_SLEW, O_FLOOR, O_CEILING, O_MOVE, O_USE, O_FIELDS };

#define LOOP_BLOCKS 8
#define LOOP_MAX_VARIABLES (LOOP_MAX_OUTPUTS * LOOP_BLOCKS)
#define LOOP_ITERATIONS 8
#define LOOP_BAND_WEIGHT 1000
#define LOOP_QUIET_FACTOR 16 /* moves cost so many times more while the errors that lie ahead may be just noise */
#define LOOP_EARLY_DIVISOR 200 /* so much less does it cost to be on the way to a coming set point */

struct loop_plan {
    const loop_real *models, *aims, *drives; /* a row for each reading, reading and output */
    const int *starts;                       /* of each block, and then the horizon */
    int readings, paths, outputs;
    int memory; /* the rows of the past that are used */
    const loop_real *levels; /* for named actions, the outputs' values in each */
    int level_count;
};

struct loop_question {
    struct loop_past past;
    const unsigned char *allowed; /* a flag for each level, or NULL */
    const loop_real *imposed;     /* NULL, or a share for each output. Where it is negative, the plan chooses */
    const loop_real *shifts;      /* NULL, or what to add to each reading's set point */
};

struct loop_work {
    struct loop_state states[LOOP_MAX_READINGS];
    loop_real shares[LOOP_MAX_VARIABLES], low[LOOP_MAX_VARIABLES], high[LOOP_MAX_VARIABLES];
    loop_real gradient[LOOP_MAX_VARIABLES], hessian[LOOP_MAX_VARIABLES][LOOP_MAX_VARIABLES]; /* its lower half */
    loop_real factors[LOOP_MAX_VARIABLES][LOOP_MAX_VARIABLES];
    loop_real cost;        /* the sum of squares */
    loop_real unrest;      /* the mean square of the errors, in units of quiet ones */
    loop_real pulls[LOOP_MAX_READINGS]; /* the slope of each one's last error in its owner's last block */
    int is_lost[LOOP_MAX_READINGS];     /* its set point is out of reach, and no longer counts */
    loop_real caution;     /* a factor on the cost of moves, or 0 until the first pass has found it */
};

static const loop_real *loop_model_of(const struct loop_plan *plan, int reading) {
    return plan->models + reading * (R_FIELDS + plan->paths * P_FIELDS);
}

static loop_real loop_share(const loop_real *drive, loop_real value) {
    return (value - drive[O_LOW]) / (drive[O_HIGH] - drive[O_LOW]);
}

static loop_real loop_value(const loop_real *drive, loop_real share) {
    return share >= 1 ? drive[O_HIGH] : drive[O_LOW] + share * (drive[O_HIGH] - drive[O_LOW]);
}

static loop_real loop_newest(const struct loop_past *past, loop_real source) {
    return past->rows[past->last * past->width + (int)source];
}

static loop_real loop_curvature(const struct loop_work *work, int i, int j) {
    return i > j ? work->hessian[i][j] : work->hessian[j][i];
}

/* `rows` is a full window, whose rows from before a break are NaN. */
static struct loop_past loop_window(const struct loop_plan *plan, const loop_real *rows, int count, int width) {
    struct loop_past past = {rows, width, count - 1, count - 1, 0};
    for (; past.first > 0 && past.last - past.first + 1 < plan->memory; past.first--) {
        const loop_real earlier = rows[(past.first - 1) * width];
        if ((past.is_restart = earlier != earlier)) break;
    }
    return past;
}

/* Returns whether every reading has been predicted well enough of late. */
static int loop_look(const struct loop_plan *plan, const struct loop_past *past, struct loop_work *work) {
    int is_trusted = 1;
    for (int reading = 0; reading < plan->readings; reading++) {
        loop_observe(loop_model_of(plan, reading), plan->paths, plan->outputs, past, work->states + reading, 0);
        is_trusted &= 2 * work->states[reading].poor_steps < LOOP_JUDGED_STEPS;
    }
    return is_trusted;
}

/* A change that takes more of the outputs is over by its time. One that takes less begins then. */
static loop_real loop_target(const loop_real *aim, const struct loop_past *past, int step, int horizon, loop_real y,
                             int *is_early) {
    const loop_real now = loop_newest(past, aim[A_SET_POINT]);
    if (!aim[A_HAS_SCHEDULE]) return now;
    const loop_real coming = loop_newest(past, aim[A_SET_POINT] + 1), wait = loop_newest(past, aim[A_SET_POINT] + 2);
    if ((coming - now) * aim[A_EFFORT] < 0 || wait > (loop_real)horizon) return now;
    if ((loop_real)(step + 1) >= wait || (y - coming) * (coming - now) > 0) return coming;
    *is_early = (y - now) * (coming - now) > 0;
    return now;
}

static void loop_add_square(struct loop_work *work, int count, const loop_real *slopes, loop_real weight, loop_real pull) {
    for (int i = 0; i < count; i++) {
        if (slopes[i] == 0) continue;
        work->gradient[i] += pull * slopes[i];
        for (int j = 0; j <= i; j++) work->hessian[i][j] += weight * slopes[i] * slopes[j];
    }
}

/* Runs one reading's model over the horizon, and adds its cost with its derivatives. */
static void loop_foresee(const struct loop_plan *plan, const struct loop_question *question, int reading,
                         struct loop_work *work) {
    const loop_real *model = loop_model_of(plan, reading), *aim = plan->aims + reading * A_FIELDS;
    const struct loop_past *past = &question->past;
    const int count = plan->outputs * LOOP_BLOCKS, horizon = plan->starts[LOOP_BLOCKS];
    const int is_tracked = aim[A_SET_POINT] >= 0 && !work->is_lost[reading];
    struct loop_state state = work->states[reading];
    loop_real planned[LOOP_MAX_VARIABLES], sizes[LOOP_MAX_VARIABLES], slopes[LOOP_MAX_VARIABLES];
    loop_real d_input[LOOP_MAX_VARIABLES] = {0}, d_lagged[LOOP_MAX_VARIABLES] = {0}, d_drive[LOOP_MAX_VARIABLES] = {0};
    loop_real d_y[LOOP_MAX_VARIABLES] = {0}, d_before[LOOP_MAX_VARIABLES] = {0}, pace, carry;
    int blocks[LOOP_MAX_OUTPUTS], soonest = horizon - 1, counted;

    for (int output = 0; output < plan->outputs; output++) {
        const loop_real *path = loop_path_of(model, output), *drive = plan->drives + output * O_FIELDS;
        blocks[output] = -1;
        if (path[P_GAIN] != 0 && path[P_DELAY] < soonest) soonest = (int)path[P_DELAY];
        for (int i = output * LOOP_BLOCKS; i < (output + 1) * LOOP_BLOCKS; i++) {
            planned[i] = loop_input(path, loop_value(drive, work->shares[i]), sizes + i);
            sizes[i] *= (drive[O_HIGH] - drive[O_LOW]) / path[P_SCALE] * model[R_SCALE];
        }
    }
    counted = soonest - 1;
    for (int step = 0; step < horizon; step++) {
        loop_real drive = 0, y, error = 0, excess, weight;
        int is_early = 0;
        for (int at = 0; at < plan->paths; at++) {
            const loop_real *path = loop_path_of(model, at);
            int block = -1;
            if (path[P_GAIN] == 0) continue;
            if (at < plan->outputs) {
                blocks[at] += blocks[at] + 1 < LOOP_BLOCKS && step - (int)path[P_DELAY] == plan->starts[blocks[at] + 1];
                block = blocks[at];
                for (int k = 0, i = at * LOOP_BLOCKS; k <= block; k++, i++)
                    d_drive[i] = loop_pass(path, k == block, d_input + i, d_lagged + i);
            }
            drive += loop_pass(path, block < 0 ? loop_recalled(path, past, past->last + step, at < plan->outputs)
                                               : planned[at * LOOP_BLOCKS + block],
                               state.input + at, state.lagged + at);
        }
        loop_reach(&state, loop_next(model, &state, drive, &pace, &carry));
        for (int i = 0; i < count; i++) {
            const loop_real next = carry * d_y[i] - model[R_MOMENTUM] * d_before[i] + pace * d_drive[i];
            d_before[i] = d_y[i];
            d_y[i] = next;
        }
        y = model[R_CENTRE] + model[R_SCALE] * state.y;
        if (is_tracked) {
            const loop_real target = loop_target(aim, past, step, horizon, y, &is_early);
            error = y - loop_clip(target + (question->shifts ? question->shifts[reading] : 0), aim[A_LOW], aim[A_HIGH]);
        }
        if (step - counted <= (counted - soonest) / 8 && step + 1 < horizon) continue; /* far steps stand for several */
        if (step <= counted) continue;
        excess = y - loop_clip(y, aim[A_LOW], aim[A_HIGH]);
        {
            const loop_real unit = (loop_real)(step - counted) * aim[A_WEIGHT] * aim[A_WEIGHT];
            const loop_real tracking = !is_tracked ? 0 : is_early ? unit / LOOP_EARLY_DIVISOR : unit;
            weight = excess != 0 ? LOOP_BAND_WEIGHT * unit : 0;
            work->cost += tracking * error * error + weight * excess * excess;
            work->unrest += (error * error + excess * excess) / (aim[A_QUIET] * aim[A_QUIET]) * (loop_real)(step - counted) /
                            (loop_real)(horizon - soonest);
            for (int i = 0; i < count; i++) slopes[i] = d_y[i] * sizes[i];
            for (int j = 0; j < plan->outputs; j++)
                if (aim[A_OWNER] == (loop_real)j) work->pulls[reading] = error * slopes[(j + 1) * LOOP_BLOCKS - 1];
            if (tracking + weight > 0)
                loop_add_square(work, count, slopes, tracking + weight, tracking * error + weight * excess);
        }
        counted = step;
    }
}

static void loop_linearise(const struct loop_plan *plan, const struct loop_question *question, struct loop_work *work) {
    const int count = plan->outputs * LOOP_BLOCKS;
    work->cost = work->unrest = 0;
    for (int i = 0; i < count; i++) {
        work->gradient[i] = 0;
        for (int j = 0; j <= i; j++) work->hessian[i][j] = 0;
    }
    for (int reading = 0; reading < plan->readings; reading++) loop_foresee(plan, question, reading, work);
    if (work->caution == 0) work->caution = plan->level_count ? 1 : 1 + (LOOP_QUIET_FACTOR - 1) / (1 + work->unrest);
    for (int i = 0; i < count; i++) {
        const loop_real *drive = plan->drives + i / LOOP_BLOCKS * O_FIELDS;
        const int block = i % LOOP_BLOCKS;
        const loop_real before = block ? work->shares[i - 1] : loop_share(drive, loop_newest(&question->past, drive[O_SOURCE]));
        const loop_real moved = work->shares[i] - before, used = work->shares[i] - drive[O_REST];
        const loop_real use = drive[O_USE] * (loop_real)(plan->starts[block + 1] - plan->starts[block]);
        /* After a named action, the later blocks stand for a duty cycle, and going over to one is no move. */
        const loop_real move = block == 1 && plan->level_count ? 0 : work->caution * drive[O_MOVE];
        work->cost += move * moved * moved + use * used * used;
        work->gradient[i] += move * moved + use * used;
        work->hessian[i][i] += move + use;
        if (block) {
            work->gradient[i - 1] -= move * moved;
            work->hessian[i - 1][i - 1] += move;
            work->hessian[i][i - 1] -= move;
        }
    }
}

/* Solves for the free variables in place, by L D L'. */
static void loop_solve(struct loop_work *work, const int *loose, int count, loop_real *x) {
    loop_real (*factors)[LOOP_MAX_VARIABLES] = work->factors;
    for (int i = 0; i < count; i++) {
        for (int j = 0; j <= i; j++) {
            loop_real sum = work->hessian[loose[i]][loose[j]];
            for (int k = 0; k < j; k++) sum -= factors[i][k] * factors[j][k] * factors[k][k];
            factors[i][j] = j < i ? sum / factors[j][j] : sum;
        }
        const loop_real least = work->hessian[loose[i]][loose[i]] / (loop_real)1e7 + (loop_real)1e-30;
        if (!(factors[i][i] > least)) factors[i][i] = least; /* rounding has made it singular */
        for (int k = 0; k < i; k++) x[i] -= factors[i][k] * x[k];
    }
    for (int i = count - 1; i >= 0; i--) {
        x[i] /= factors[i][i];
        for (int k = i + 1; k < count; k++) x[i] -= factors[k][i] * x[k];
    }
}

/* The least of the quadratic model within the bounds, by an active set. Returns how the cost changes. */
static loop_real loop_minimise(struct loop_work *work, int count, loop_real *best) {
    loop_real slope[LOOP_MAX_VARIABLES], step[LOOP_MAX_VARIABLES], change = 0;
    int is_held[LOOP_MAX_VARIABLES], loose[LOOP_MAX_VARIABLES], is_lowest = 0;
    for (int i = 0; i < count; i++) {
        best[i] = loop_clip(work->shares[i], work->low[i], work->high[i]);
        is_held[i] = best[i] == work->low[i] || best[i] == work->high[i];
    }
    for (int round = 0;; round++) {
        int found = -1, size = 0;
        loop_real most = 0, part = 1;
        for (int i = 0; i < count; i++) {
            slope[i] = work->gradient[i];
            for (int j = 0; j < count; j++) slope[i] += loop_curvature(work, i, j) * (best[j] - work->shares[j]);
        }
        for (int i = 0; is_lowest && i < count; i++) {
            const loop_real gain = slope[i] * slope[i] / work->hessian[i][i];
            if (is_held[i] && (slope[i] < 0 ? best[i] < work->high[i] : best[i] > work->low[i]) && gain > most)
                most = gain, found = i;
        }
        if ((is_lowest && found < 0) || round == 6 * count) break;
        if (found >= 0) is_held[found] = 0;
        for (int i = 0; i < count; i++)
            if (!is_held[i]) step[size] = -slope[i], loose[size++] = i;
        loop_solve(work, loose, size, step);
        found = -1;
        for (int k = 0; k < size; k++) {
            const loop_real room = (step[k] > 0 ? work->high[loose[k]] : work->low[loose[k]]) - best[loose[k]];
            if (loop_abs(room) < part * loop_abs(step[k])) part = room / step[k], found = k;
        }
        for (int k = 0; k < size; k++) {
            const int i = loose[k];
            best[i] = loop_clip(best[i] + part * step[k], work->low[i], work->high[i]);
            if (k == found) best[i] = step[k] > 0 ? work->high[i] : work->low[i], is_held[i] = 1;
        }
        is_lowest = found < 0;
    }
    for (int i = 0; i < count; i++) change += (work->gradient[i] + slope[i]) * (best[i] - work->shares[i]);
    return change;
}

static void loop_bound(const struct loop_plan *plan, const struct loop_question *question, struct loop_work *work) {
    for (int i = 0; i < plan->outputs * LOOP_BLOCKS; i++) {
        const loop_real *drive = plan->drives + i / LOOP_BLOCKS * O_FIELDS;
        const loop_real now = loop_clip(loop_share(drive, loop_newest(&question->past, drive[O_SOURCE])), 0, 1);
        const loop_real reach = drive[O_SLEW] * (loop_real)(plan->starts[i % LOOP_BLOCKS] + 1);
        const loop_real imposed = question->imposed ? question->imposed[i / LOOP_BLOCKS] : -1;
        work->low[i] = loop_clip(imposed < 0 ? drive[O_FLOOR] : imposed, now - reach, now + reach);
        work->high[i] = loop_clip(imposed < 0 ? drive[O_CEILING] : imposed, now - reach, now + reach);
        work->shares[i] = loop_clip(now, work->low[i], work->high[i]);
    }
}

/* The allowed level that costs least, with what follows it. Outputs that are not free only come as near as they can. */
static int loop_pick(const struct loop_plan *plan, const struct loop_question *question, struct loop_work *work) {
    loop_real low[LOOP_MAX_OUTPUTS], high[LOOP_MAX_OUTPUTS], tried[LOOP_MAX_VARIABLES], nearest = 0, lowest = 0;
    int picked = -1;
    for (int j = 0; j < plan->outputs; j++) low[j] = work->low[j * LOOP_BLOCKS], high[j] = work->high[j * LOOP_BLOCKS];
    for (int level = 0; level < plan->level_count; level++) {
        loop_real distance = 0, cost;
        if (question->allowed && !question->allowed[level]) continue;
        for (int j = 0; j < plan->outputs; j++) {
            const loop_real share = loop_share(plan->drives + j * O_FIELDS, plan->levels[level * plan->outputs + j]);
            work->low[j * LOOP_BLOCKS] = work->high[j * LOOP_BLOCKS] = share;
            distance += loop_abs(share - loop_clip(share, low[j], high[j]));
        }
        if (picked >= 0 && distance > nearest) continue;
        cost = loop_minimise(work, plan->outputs * LOOP_BLOCKS, tried);
        if (picked < 0 || distance < nearest || cost < lowest) picked = level, nearest = distance, lowest = cost;
    }
    return picked < 0 ? 0 : picked;
}

static void loop_improve(const struct loop_plan *plan, const struct loop_question *question, struct loop_work *work) {
    const int count = plan->outputs * LOOP_BLOCKS;
    loop_real best[LOOP_MAX_VARIABLES], next[LOOP_MAX_VARIABLES], lowest = 0;
    work->caution = 0;
    for (int i = 0; i < count; i++) best[i] = work->shares[i];
    for (int round = 0; round < LOOP_ITERATIONS; round++) {
        loop_linearise(plan, question, work);
        if (round == 0 || work->cost < lowest) {
            lowest = work->cost;
            for (int i = 0; i < count; i++) best[i] = work->shares[i];
        } else if (round > 2 || work->cost != work->cost) { /* at first, a worse plan shows which bands matter */
            for (int i = 0; i < count; i++) work->shares[i] = (work->shares[i] + best[i]) / 2;
            continue;
        }
        const loop_real change = loop_minimise(work, count, next);
        if (change != change) break;
        if (round > 0 && work->cost == lowest && -change <= lowest / 1000) return;
        for (int i = 0; i < count; i++) work->shares[i] = next[i];
    }
    for (int i = 0; i < count; i++) work->shares[i] = best[i];
    loop_linearise(plan, question, work);
}

/* A reading whose owner is at an end all the way, and still falls short, must not drag the other loops after it. */
static int loop_give_up(const struct loop_plan *plan, struct loop_work *work) {
    int lost = 0;
    for (int reading = 0; reading < plan->readings; reading++)
        for (int j = 0; j < plan->outputs; j++) {
            const loop_real *drive = plan->drives + j * O_FIELDS, *shares = work->shares + j * LOOP_BLOCKS;
            const loop_real end = work->pulls[reading] < 0 ? drive[O_CEILING] : drive[O_FLOOR];
            int block = 0;
            if (plan->aims[reading * A_FIELDS + A_OWNER] != (loop_real)j || work->pulls[reading] == 0) continue;
            while (block < LOOP_BLOCKS && shares[block] == end) block++;
            if (block < LOOP_BLOCKS) continue;
            for (int i = j * LOOP_BLOCKS; i < (j + 1) * LOOP_BLOCKS; i++) work->low[i] = work->high[i] = end;
            work->is_lost[reading] = 1;
            lost++;
        }
    return lost;
}

/* Call loop_look first. It gives the level's index for named actions, and otherwise fills in `values`. */
static int loop_decide(const struct loop_plan *plan, const struct loop_question *question, struct loop_work *work,
                       loop_real *values) {
    loop_bound(plan, question, work);
    for (int reading = 0; reading < plan->readings; reading++) work->is_lost[reading] = 0, work->pulls[reading] = 0;
    loop_improve(plan, question, work);
    if (loop_give_up(plan, work)) loop_improve(plan, question, work);
    if (plan->level_count) return loop_pick(plan, question, work);
    for (int j = 0; j < plan->outputs; j++)
        values[j] = loop_value(plan->drives + j * O_FIELDS, work->shares[j * LOOP_BLOCKS]);
    return 0;
}
