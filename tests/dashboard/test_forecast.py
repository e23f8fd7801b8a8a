"""The chart of a forecast, and the table of a backtest."""

import numpy as np

from tests.dashboard.using import chart, control, expect, lines
from tests.support import train, upload


def test_the_fit_tab_draws_history_forecast_and_band(api, visit, service):
    sold = np.random.default_rng(0).normal(1, 1, (2, 30)).cumsum(axis=1) + np.array([[500], [20]])
    table = {"shop": ["<b>big</b>"] * 30 + ["small"] * 30, "year": [*range(1990, 2020)] * 2}
    dataset = upload(api, table | {"sold": sold.ravel().tolist()})
    validation = {"folds": 2, "time": "year", "horizon": 3}
    run = train(api, dataset, "sold", featurizer={"kind": "auto"}, validation=validation)
    page, name = visit(service, f"#/models/{run['model']}/fit"), "The history and the forecast"
    expect(lines(page, name)).to_have_count(2)
    expect(chart(page, name).locator("[aria-label=area] path")).to_have_count(1)
    expect(chart(page, name)).to_contain_text("520")
    expect(control(page, "shop")).to_contain_text("<b>big</b>")
    control(page, "shop").select_option(label="small")
    expect(chart(page, name)).not_to_contain_text("520")
    expect(page.get_by_role("region", name="Backtest").locator("tbody tr")).to_have_count(2)
