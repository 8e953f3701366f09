/* Which keys go with which family and which kind of data. */
#include "launcher/config/keys.h"

static unsigned kind_of_data(const dp_config *c) {
    return c->data.label_column    ? DP_FOR_TABLES
           : dp_config_has_rows(c) ? DP_FOR_ARRAYS
                                   : DP_FOR_TEXT;
}

static bool suits(unsigned bits, unsigned bit) {
    return !bits || bits & bit;
}

bool dp_key_applies(const dp_key *key, const dp_config *c) {
    unsigned family = c->model.family == DP_UNSET ? ~0U : 1U << c->model.family;
    return suits(key->families, family) && suits(key->data, kind_of_data(c));
}

static dp_status refuse_for_family(const dp_config *c, const dp_key *key, dp_family family,
                                   dp_error *err) {
    bool is_one = (key->families & (key->families - 1)) == 0;
    const char *advice = family == DP_FAMILY_PLUGIN ? "; a plugin reads model.options" : "";
    if (is_one)
        return dp_config_refuse(c, key->name, err, "only the %s family has it%s",
                                dp_family_name((dp_family)__builtin_ctz(key->families)), advice);
    return dp_config_refuse(c, key->name, err, "the %s family does not have it%s",
                            dp_family_name(family), advice);
}

static dp_status refuse_for_data(const dp_config *c, const dp_key *key, dp_error *err) {
    static const char *const meant_for[] = {[DP_FOR_TEXT] = "text",
                                            [DP_FOR_TABLES] = "tables",
                                            [DP_FOR_ARRAYS] = "arrays",
                                            [DP_FOR_TEXT | DP_FOR_TABLES] = "text and tables",
                                            [DP_FOR_ROWS] = "tables and arrays"};
    static const char *const reasons[] = {
        [DP_FOR_TEXT] = "without data.label_column or data.train_labels the data is text",
        [DP_FOR_TABLES] = "with data.label_column the data is a table",
        [DP_FOR_ARRAYS] = "with data.train_labels the data is an array"};
    return dp_config_refuse(c, key->name, err, "it is for %s, and %s", meant_for[key->data],
                            reasons[kind_of_data(c)]);
}

dp_status dp_config_check_kind(const dp_config *c, dp_family family, dp_error *err) {
    if (dp_is_transformer(family) && dp_config_has_rows(c))
        return dp_config_refuse(
            c, c->data.label_column ? "data.label_column" : "data.train_labels", err,
            "%s learns from text; for tables and arrays, set model.family to mlp",
            dp_family_name(family));
    if (family == DP_FAMILY_MLP && !dp_config_has_rows(c))
        return dp_config_refuse(
            c, "data.label_column", err,
            "missing; name the column to predict, or for arrays set data.train_labels");
    for (const dp_key *key = dp_keys; key < dp_keys + dp_key_count; key++) {
        if (!suits(key->families, 1U << family) && !dp_key_is_default(key, c))
            return refuse_for_family(c, key, family, err);
        if (!suits(key->data, kind_of_data(c)) && !dp_key_is_default(key, c))
            return refuse_for_data(c, key, err);
    }
    if (kind_of_data(c) == DP_FOR_ARRAYS && c->data.validation.count > 0 &&
        c->data.validation_labels.count == 0)
        return dp_config_refuse(c, "data.validation_labels", err,
                                "missing; data.validation's arrays need labels");
    if (c->data.validation.count == 0 && c->data.validation_labels.count > 0)
        return dp_config_refuse(c, "data.validation_labels", err,
                                "there is no data.validation for them");
    return DP_OK;
}
