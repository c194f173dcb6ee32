from unittest import mock

import pytest

torch, tensordict = map(pytest.importorskip, ("torch", "tensordict"))
adapter = pytest.importorskip("fastpg.integrations.torchrl")
from tensordict.nn import TensorDictModule  # noqa: E402
from torchrl import collectors, envs, modules, objectives  # noqa: E402

KERNELS = {"GAE": "gae", "TDLambdaEstimator": "lambda_returns", "VTrace": "vtrace"}
pytestmark = pytest.mark.filterwarnings("ignore")


def networks(value_key="state_value"):
    torch.manual_seed(0)
    critic = TensorDictModule(torch.nn.Linear(4, 1), ["observation"], [value_key])
    logits = TensorDictModule(torch.nn.Linear(4, 2), ["observation"], ["logits"])
    return critic, modules.ProbabilisticActor(
        logits, ["logits"], distribution_class=modules.OneHotCategorical, return_log_prob=True
    )


def build(source, name, critic, actor, **options):
    options |= {"actor_network": actor, "rho_thresh": 1.2} if name == "VTrace" else {"lmbda": 0.8}
    return getattr(source, name)(gamma=0.9, value_network=critic, **options)


@pytest.fixture(scope="module")
def experience():
    env = envs.TransformedEnv(envs.GymEnv("CartPole-v1"), envs.StepCounter(15))
    env.set_seed(0)
    data = next(iter(collectors.Collector(env, networks()[1], frames_per_batch=240)))
    assert data["next", "terminated"].any()
    assert data["next", "truncated"].any()
    return data.rename(None)


def outcomes(
    name, data, served=True, prepare=lambda module: None, value_key="state_value", **options
):
    results = []
    for source in (adapter, objectives.value):
        module = build(source, name, *networks(value_key), **options)
        module.set_keys(value=value_key)
        prepare(module)
        with mock.patch.object(
            adapter, KERNELS[name], wraps=getattr(adapter, KERNELS[name])
        ) as spy:
            result = module(data.clone())
        assert spy.called == (served and source is adapter)
        results.append(
            [result[module.tensor_keys.advantage], result[module.tensor_keys.value_target]]
        )
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    return results[0]


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("shape", [(240,), (4, 60), (2, 3, 40)])
def test_any_batch_shape(experience, name, shape):
    outcomes(name, experience.reshape(shape))


@pytest.mark.parametrize("name", KERNELS)
def test_options_that_the_kernels_serve(experience, name):
    data = experience.reshape(4, 60)
    outcomes(name, data, prepare=lambda module: module.set_keys(advantage="a"), value_key="v")
    existing = data.clone().set("state_value", torch.rand(4, 60, 1))
    outcomes(
        name,
        existing.set(("next", "state_value"), torch.rand(4, 60, 1)),
        served=name != "VTrace",
        skip_existing=True,
    )
    if name != "TDLambdaEstimator":
        outcomes(name, data, **{"average_gae" if name == "GAE" else "average_adv": True})
    if name != "VTrace":  # TorchRL's own V-trace fails on these
        outcomes(name, data.permute(1, 0), time_dim=0)
        outcomes(name, data.clone().set("steps_to_next_obs", torch.randint(1, 4, (4, 60, 1))))


@pytest.mark.parametrize("name", KERNELS)
def test_what_goes_to_the_parent(experience, name):
    data = experience.reshape(4, 60)
    tracked = data.clone().set(("next", "reward"), torch.rand(4, 60, 1, requires_grad=True))
    assert outcomes(name, tracked, served=False, differentiable=True)[0].requires_grad
    outcomes(name, data, served=False, shifted=True)
    if name == "GAE":
        masked = data.clone().set("usable", torch.rand(4, 60, 1) < 0.8)
        outcomes(name, masked, served=False, prepare=lambda module: module.set_keys(valid="usable"))


@pytest.mark.parametrize("name", ["GAE", "TDLambdaEstimator"])
def test_training_and_state_dicts(experience, name):
    trained = []
    for source in (adapter, objectives.value):
        critic, actor = networks()
        loss, estimator = objectives.ClipPPOLoss(actor, critic), build(source, name, critic, actor)
        loss.make_value_estimator(estimator)
        optimizer = torch.optim.SGD(loss.parameters(), 0.01)
        for _ in range(3):
            losses = loss(estimator(experience.clone()))
            optimizer.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"]).backward()
            optimizer.step()
        with torch.no_grad():
            trained.append((estimator, estimator.value_estimate(experience.clone())))
    torch.testing.assert_close(trained[0][1], trained[1][1], atol=1e-4, rtol=1e-4)
    trained[1][0].load_state_dict(trained[0][0].state_dict())
