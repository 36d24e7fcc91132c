/* How one reading follows the outputs and the measured disturbances, and the observer that corrects it.
 *
 *     next = y + momentum (y - y before) + pace(y) (drive - leak(y) + bias) + what earlier errors leave to correct
 *
 * The drive is a sum over paths, each with a dead time, a lag, a kick and a bend. With no leak the plant integrates.
 * Every signal is scaled so that the data lay between -1 and 1, and beyond that each curve goes on straight.
 *
 * Fitting, deciding and the exported policy all use this text. It needs no library, and only operations that give the
 * same bits on every processor. Define LOOP_REAL and the three LOOP_MAX sizes first.
 */

typedef LOOP_REAL loop_real;

/* A reading's row of the model. Its paths follow: one for each output, and then the disturbances. */
enum loop_reading {
    R_SOURCE, R_CENTRE, R_SCALE, R_LEAK, R_MOMENTUM, R_LEAK_TILT, R_LEAK_BOW, R_PACE_TILT, R_PACE_BOW, R_BIAS,
    R_POLE_1, R_POLE_2, R_POLE_3, /* the observer's */
    R_WILD, R_POOR,               /* errors of prediction: one that is no reading at all, and one that is too large */
    R_FIELDS
};
enum loop_path {
    P_SOURCE, P_CENTRE, P_SCALE, P_GAIN, P_DELAY, P_LAG, P_KICK, P_TILT, P_BOW,
    P_BEFORE, /* how far from its first value the input was before a restart */
    P_FIELDS
};

#define LOOP_RESTART_AGE 12 /* after a break, the usual bias is trusted as much as so many readings */
#define LOOP_JUDGED_STEPS 24
#define LOOP_DATA_SPAN 2 /* of a scaled signal */

struct loop_past {
    const loop_real *rows; /* observations, oldest first */
    int width, first, last;
    int is_restart; /* nothing came before the first row, as opposed to nothing being kept of it */
};

struct loop_state {
    loop_real y, y_before, bias, owed_now, owed_next;
    loop_real input[LOOP_MAX_PATHS], lagged[LOOP_MAX_PATHS];
    int poor_steps; /* among the last LOOP_JUDGED_STEPS */
};

static loop_real loop_abs(loop_real x) { return x < 0 ? -x : x; }

static loop_real loop_clip(loop_real x, loop_real low, loop_real high) { return x < low ? low : x > high ? high : x; }

static const loop_real *loop_path_of(const loop_real *model, int path) { return model + R_FIELDS + path * P_FIELDS; }

/* A curve that always rises, and is x itself with no tilt or bow. */
static loop_real loop_bent(loop_real x, loop_real tilt, loop_real bow, loop_real *slope) {
    loop_real c, root;
    *slope = 1;
    if (tilt == 0 && bow == 0) return x;
    c = loop_clip(x, -1, 1);
    root = 1 + c * (tilt + c * bow);
    *slope = (49 * root * root + 1) / 50;
    root = c * (1 + c * (tilt + c * ((tilt * tilt + 2 * bow) / 3 + c * (tilt * bow / 2 + c * bow * bow / 5))));
    return (49 * root + c) / 50 + *slope * (x - c);
}

/* About exp(2 tilt y + 2 bow y^2), with its logarithm's slope. */
static loop_real loop_pace(const loop_real *model, loop_real y, loop_real *log_slope) {
    const loop_real tilt = model[R_PACE_TILT], bow = model[R_PACE_BOW];
    loop_real c, x, above, below;
    *log_slope = 0;
    if (tilt == 0 && bow == 0) return 1;
    c = loop_clip(y, -1, 1);
    x = c * (tilt + c * bow);
    above = 8 + x * (x + 4);
    below = 8 + x * (x - 4);
    if (c == y) *log_slope = 4 * ((2 + x) / above + (2 - x) / below) * (tilt + 2 * c * bow);
    return above * above / (below * below);
}

static loop_real loop_input(const loop_real *path, loop_real value, loop_real *slope) {
    return loop_bent((value - path[P_CENTRE]) / path[P_SCALE], path[P_TILT], path[P_BOW], slope);
}

/* A measured disturbance, unless it is farther from the median of its three nearest rows than all its data spanned. */
static loop_real loop_screened(const loop_real *path, const struct loop_past *past, int row) {
    const loop_real *column = past->rows + (int)path[P_SOURCE], value = column[row * past->width];
    if (past->last - past->first < 2) return value;
    const int middle = row + (row == past->first) - (row == past->last);
    const loop_real a = column[(middle - 1) * past->width], b = column[(middle + 1) * past->width];
    const loop_real median = loop_clip(column[middle * past->width], a < b ? a : b, a < b ? b : a);
    return loop_abs(value - median) > LOOP_DATA_SPAN * path[P_SCALE] ? median : value;
}

/* What enters a path in the step that begins at `row`. An output's value shows only in the row after it. */
static loop_real loop_recalled(const loop_real *path, const struct loop_past *past, int row, int is_output) {
    loop_real slope;
    row += is_output - (int)path[P_DELAY];
    const loop_real before = past->is_restart && row <= past->first ? path[P_BEFORE] : 0;
    row = row < past->first ? past->first : row > past->last ? past->last : row;
    const loop_real value = is_output ? past->rows[row * past->width + (int)path[P_SOURCE]] : loop_screened(path, past, row);
    return loop_input(path, value, &slope) + before;
}

/* One step of a path. It is linear, so it also carries derivatives. */
static loop_real loop_pass(const loop_real *path, loop_real input, loop_real *input_before, loop_real *lagged) {
    const loop_real late = path[P_DELAY] - (int)path[P_DELAY];
    const loop_real change = (1 - path[P_LAG]) * (input + late * (*input_before - input) - *lagged);
    *input_before = input;
    *lagged += change;
    return path[P_GAIN] * *lagged + path[P_KICK] * change;
}

/* The next reading. `pace` gets its slope in the drive, and `carry` that in the present reading. */
static loop_real loop_next(const loop_real *model, const struct loop_state *state, loop_real drive, loop_real *pace,
                           loop_real *carry) {
    loop_real leak_slope, log_slope, push;
    const loop_real leak = loop_bent(state->y, model[R_LEAK_TILT], model[R_LEAK_BOW], &leak_slope);
    *pace = loop_pace(model, state->y, &log_slope);
    push = *pace * (drive - model[R_LEAK] * leak + state->bias);
    *carry = 1 + model[R_MOMENTUM] - *pace * model[R_LEAK] * leak_slope + log_slope * push;
    return state->y + model[R_MOMENTUM] * (state->y - state->y_before) + push + state->owed_now;
}

static void loop_reach(struct loop_state *state, loop_real y) {
    state->y_before = state->y;
    state->y = y;
    state->owed_now = state->owed_next;
    state->owed_next = 0;
}

static loop_real loop_leak(const loop_real *model, loop_real y) {
    loop_real slope;
    return model[R_LEAK] * loop_bent(y, model[R_LEAK_TILT], model[R_LEAK_BOW], &slope);
}

/* Returns the longest dead time. */
static int loop_start(const loop_real *model, int paths, int outputs, const struct loop_past *past, struct loop_state *state) {
    const loop_real *row = past->rows + past->first * past->width;
    loop_real drive = 0;
    int longest = 0;
    for (int at = 0; at < paths; at++) {
        const loop_real *path = loop_path_of(model, at);
        state->input[at] = state->lagged[at] = loop_recalled(path, past, past->first - 1, at < outputs);
        drive += path[P_GAIN] * state->lagged[at];
        if (path[P_GAIN] != 0 && path[P_DELAY] > longest) longest = (int)path[P_DELAY];
    }
    state->y = state->y_before = (row[(int)model[R_SOURCE]] - model[R_CENTRE]) / model[R_SCALE];
    state->bias = past->is_restart ? model[R_BIAS] : loop_leak(model, state->y) - drive;
    state->owed_now = state->owed_next = 0;
    state->poor_steps = 0;
    return longest;
}

static loop_real loop_past_drive(const loop_real *model, int paths, int outputs, const struct loop_past *past, int row,
                                 struct loop_state *state) {
    loop_real drive = 0;
    for (int at = 0; at < paths; at++) {
        const loop_real *path = loop_path_of(model, at);
        if (path[P_GAIN] != 0)
            drive += loop_pass(path, loop_recalled(path, past, row, at < outputs), state->input + at, state->lagged + at);
    }
    return drive;
}

/* Whether a reading lies far to one side of both its neighbours. The newest one has no second, and is believed only if
 * the one before it was a surprise too.
 */
static int loop_is_lone(const loop_real *model, const struct loop_past *past, int row) {
    const loop_real *reading = past->rows + row * past->width + (int)model[R_SOURCE];
    const loop_real far = model[R_WILD] * model[R_SCALE] / 2;
    const loop_real rise = *reading - reading[-past->width], fall = *reading - reading[past->width];
    return (rise > far && fall > far) || (rise < -far && fall < -far);
}

/* Gives the state at the last row and, if asked, the error in predicting each row after the first.
 *
 * The observer's poles begin at 0, which is rid of a wrong start at once, and grow as a least-squares fit's would.
 */
static void loop_observe(const loop_real *model, int paths, int outputs, const struct loop_past *past,
                         struct loop_state *state, loop_real *errors) {
    const int longest = loop_start(model, paths, outputs, past, state);
    int age = past->is_restart ? LOOP_RESTART_AGE : -longest, was_wild = 0, is_growing = 1;
    loop_real to_bias = 1, to_now = 0, to_next = 0, pace, carry;
    for (int row = past->first; row < past->last; row++, age++) {
        const loop_real drive = loop_past_drive(model, paths, outputs, past, row, state);
        const loop_real predicted = loop_next(model, state, drive, &pace, &carry);
        loop_real y = (past->rows[(row + 1) * past->width + (int)model[R_SOURCE]] - model[R_CENTRE]) / model[R_SCALE];
        loop_real error;
        if (age <= 2 && row + 1 < past->last && loop_is_lone(model, past, row + 1)) y = state->y; /* no prediction yet */
        error = y - predicted;
        if (errors) *errors++ = error;
        if (past->last - row <= LOOP_JUDGED_STEPS && !(loop_abs(error) <= model[R_POOR])) state->poor_steps++;
        if (loop_abs(error) > model[R_WILD] && age > 2 &&
            (row + 1 < past->last ? loop_is_lone(model, past, row + 1) : !was_wild))
            y = predicted, error = 0;
        was_wild = loop_abs(error) > model[R_WILD];
        if (was_wild && age > 2) { /* the sensor has jumped, and may jump back: a load that large would wind up the bias */
            const loop_real jump = error - loop_clip(error, -model[R_WILD], model[R_WILD]);
            state->bias += loop_leak(model, state->y + jump) - loop_leak(model, state->y);
            state->y += jump;
            error -= jump;
        } else if (was_wild && age > 0) {
            age = 0; /* the poles stay at 0 until they are rid of it */
        }
        if (is_growing && age > 2) {
            const loop_real most = (loop_real)(age - 2) / (loop_real)(age + 2);
            const loop_real a = loop_clip(model[R_POLE_1], 0, most), b = loop_clip(model[R_POLE_2], 0, most);
            const loop_real c = loop_clip(model[R_POLE_3], 0, most);
            is_growing = a == most || b == most || c == most;
            to_bias = (1 - a) * (1 - b) * (1 - c);
            to_next = a * b * c;
            to_now = to_next - (a * b + b * c + c * a);
        }
        loop_reach(state, y);
        state->bias += to_bias * error / pace;
        state->owed_now += to_now * error;
        state->owed_next = to_next * error;
    }
}
