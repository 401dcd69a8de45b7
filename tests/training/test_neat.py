import numpy as np
import pytest
from toys import quick

import spikewright as sw
from spikewright.tasks.environment import EnvironmentTask
from spikewright.tasks.source import Source
from spikewright.tasks.task import Sampling
from spikewright.training.methods.neat import fitness
from spikewright.training.methods.neat.breeding import choose_parents
from spikewright.training.methods.neat.distribution import Gaussian
from spikewright.training.methods.neat.genome import NEURON, Genes, Genomes, express
from spikewright.training.methods.neat.species import Species, distance, offspring_quotas, speciate
from spikewright.training.methods.neat.steps import Steps, random_genomes
from spikewright.training.methods.neat.variation import add_neuron, crossover, move_one_gene

_ = np.nan


def genomes(*rows):
    """NaN stands for a gene that the genome lacks."""
    values = np.array(rows, np.float32)
    return Genomes(np.nan_to_num(values), ~np.isnan(values), ~np.isnan(values))


@pytest.fixture(scope="module")
def start():
    with EnvironmentTask(
        Source(task="CartPole-v1", env={"max_episode_steps": 60}), threads=1
    ) as task:

        def start(settings, seed=0):
            experiment = sw.Experiment(task="CartPole-v1", decoder="voting", method=settings)
            return settings.start(experiment.design(task.observations, task.actions), task, seed)

        yield start


def test_distance_on_paper():
    settings = sw.NEAT(
        excess_coefficient=10, disjoint_coefficient=100, weight_coefficient=2, distance_unit=2
    )
    a, b = [1, 2, 3, _, 5, _, _, _], [1, 4, _, 4, 9, 6, _, 8]
    # Two excess genes, two disjoint ones, and matching weights that differ by 0, 2 and 4.
    assert (
        distance(genomes(a), genomes(b), settings)
        == distance(genomes(b), genomes(a), settings)
        == 222
    )
    # With 24 more shared genes, the longer genome has 30.
    long_a, long_b = genomes([0] * 24 + a), genomes([0] * 24 + b)
    assert distance(long_a, long_b, settings) == pytest.approx(220 / 30 + 6 / 27)


def test_crossover_mixes_matching_genes_and_takes_the_rest_from_the_fitter():
    fitter, other = genomes(*[[1, 1, 1, _]] * 4000), genomes(*[[2, 2, _, 2]] * 4000)
    other.enabled[:, 1] = False
    children = crossover(fitter, other, np.random.default_rng(0))
    assert (children.present == [True, True, True, False]).all()
    assert children.values[:, :3].mean(axis=0) == pytest.approx([1.5, 1.5, 1], abs=0.03)
    assert children.enabled.mean(axis=0) == pytest.approx([1, 0.25, 1, 0], abs=0.03)


def test_the_same_split_gets_the_same_innovation_numbers():
    genes = Genes(*np.array([[1, 2], [NEURON, 0], [1, 1], [-1, -1]]), np.array(3))
    twins, rng = genomes([0, 0.5], [0, 0.25]).padded(8), np.random.default_rng(0)
    add_neuron(twins[0], genes, 1.0, rng)
    add_neuron(twins[1], genes, 1.0, rng)
    assert genes.innovation.tolist() == [1, 2, 3, 4, 5]
    assert list(zip(genes.pre[2:], genes.post[2:], strict=True)) == [(NEURON, 3), (0, 3), (3, 1)]
    assert twins.values[:, 3:5].tolist() == [[1, 0.5], [1, 0.25]]
    assert (twins.enabled[:, :5] == [True, False, True, True, True]).all()

    twins.enabled[0, 1:5] = [True, True, False, False]
    add_neuron(twins[0], genes, 1.0, rng)
    assert genes.innovation[genes.pre == NEURON].tolist() == [1, 3, 6]


def test_the_papers_mutation_moves_one_enabled_weight_by_the_step():
    population = genomes(*[[0, 0, _, 0]] * 200)
    move_one_gene(population, np.arange(200), np.float32([0, 10, 10, 10]), np.random.default_rng(0))
    assert {tuple(row) for row in population.values} == {
        (0, 10, 0, 0),
        (0, -10, 0, 0),
        (0, 0, 0, 10),
        (0, 0, 0, -10),
    }


def test_genomes_stay_move_or_found_a_species_by_distance():
    genes = Genes(*np.array([[2], [0], [1], [-1]]), np.array(3))
    settings = sw.NEAT(weight_coefficient=1, distance_unit=1, compatibility_threshold=3)
    species = Species.founded_by(genomes([0], [50], [4]))
    population, homes = genomes([2], [2], [5], [20], [21]), np.array([0, 2, 0, 0, 0])
    membership, living = speciate(population, homes, species, genes, 10, settings)
    assert membership.tolist() == [0, 1, 1, 2, 2]
    assert living.representatives.values.ravel().tolist() == [0, 4, 20]
    assert speciate(population, homes, species, genes, 3, settings)[0].tolist() == [0, 1, 1, 0, 0]


def test_fitness_is_shared_and_stagnant_species_end():
    settings, species = (
        sw.NEAT(population=100, species=0),
        Species.founded_by(genomes([0], [0], [0])),
    )
    # Above the worst, the species' means are 1, 3 and 6, whatever their sizes.
    membership, scores = np.array([0, 0, 0, 0, 1, 2]), np.array([-10, -8, -9, -9, -7, -4.0])
    for _generation in range(15):
        species.observe(np.array([-9, -7, -4.0]))
    assert offspring_quotas(species, membership, scores, 2, 9, settings).tolist() == [10, 30, 60]
    species.observe(np.array([-9.5, -7, -4.0]))
    species.idle[1:] = 99
    assert offspring_quotas(species, membership, scores, 2, 9, settings).tolist() == [0, 33, 67]


def test_parents_are_drawn_at_the_set_rates():
    settings = sw.NEAT(mutation_only=0.3, interspecies=0.2, elitism=2)
    parents, ranking = [np.arange(0, 200, 2), np.arange(1, 200, 2)], np.arange(200)
    lineage = choose_parents(
        parents, np.array([5000, 5000]), ranking, settings, np.random.default_rng(0)
    )
    assert lineage.fitter[lineage.unchanged].tolist() == [0, 2, 1, 3]
    assert (lineage.fitter <= lineage.other).all()
    assert np.mean(lineage.fitter == lineage.other) == pytest.approx(0.3, abs=0.02)
    assert np.mean(lineage.fitter % 2 != lineage.other % 2) == pytest.approx(
        0.7 * 0.2 / 2, abs=0.01
    )


def test_a_gaussian_finds_the_minimum_of_a_stretched_bowl():
    rng, stretch = np.random.default_rng(0), np.array([1, 1, 1, 30])
    gaussian = Gaussian(np.zeros(4, "f4"), np.zeros(4, "f4"))
    for generation in range(60):
        steps = Steps(np.full(4, 0.93**generation, "f4"), np.arange(4), np.zeros(4, "f4"))
        draws = gaussian.redraw(np.zeros((40, 4), "f4"), steps, rng)
        best = np.argsort((((draws - 3) * stretch) ** 2).sum(axis=1))[:8]
        gaussian.learn(genomes(*draws[best]), steps)
    assert gaussian.mean == pytest.approx([3] * 4, abs=0.05)
    assert gaussian.log_spread[3] < gaussian.log_spread[:3].min() - 1


@pytest.mark.parametrize("seed", range(30))
def test_any_settings_keep_the_population_whole(start, seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    settings = sw.NEAT(
        population=pick(2, 3, 17, 60),
        generations=12,
        episodes=pick(1, 3, 5),
        hidden=pick(0, 2),
        search=pick("distribution", "mutation"),
        species=pick(0, 1, 8, 100),
        compatibility_threshold=pick(0.01, 1.0, 100.0),
        survival=pick(0.01, 0.5, 1.0),
        elitism=pick(0, 1, 100),
        stagnation=pick(1, 15),
        mutate_weights=pick(0.0, 0.8, 1.0),
        interspecies=pick(0.0, 0.5),
        **dict.fromkeys(["add_neuron", "add_neuron_large"], pick(0.1, 1.0)),
        **dict.fromkeys(["add_connection", "add_connection_large"], pick(0.1, 1.0)),
        **{
            flag: pick(True, False)
            for flag in (
                "recurrent",
                "keep_parents",
                "racing",
                "shared_starts",
                "evolve_gains",
                "evolve_biases",
            )
        },
    )
    trainer = start(settings, seed)
    for _generation in range(settings.generations):
        trainer.advance()
        genes, population = trainer.genes, trainer.genomes
        assert len(population) == settings.population
        assert np.isfinite(population.values).all()
        assert not (population.enabled & ~population.present).any()
        assert (np.diff(genes.innovation) > 0).all()
        assert len(set(zip(genes.pre, genes.post, strict=True))) == len(genes)
        for present in population.present:
            own = genes[present]
            neurons = {*range(8), *own.innovation[own.pre == NEURON]}
            assert {*own.pre[own.is_synapse], *own.post[own.is_synapse]} <= neurons
        (layer,) = trainer.agent().network.layers
        assert settings.evolve_biases == layer.bias.any()
        assert settings.evolve_gains != np.array_equal(trainer.agent().scaling, trainer.scaling)
        assert settings.recurrent or not has_cycle(layer)


def layers_of(population):
    """Each member's, as its agent would have it."""
    return [population.member(row)[1].compacted().layers[0] for row in range(len(population))]


def has_cycle(layer):
    joined = np.zeros((layer.size, layer.size))
    joined[layer.pre, layer.post] = 1
    return np.linalg.matrix_power(joined, layer.size).any()


@pytest.mark.parametrize("coherence", [0, 0.6])
def test_a_pairs_two_weights_start_opposed_as_far_as_coherence_says(start, coherence):
    trainer = start(quick(coherence=coherence, weight_range=(-1, 5)))
    genes, rng = trainer.genes, np.random.default_rng(0)
    values = random_genomes(5000, genes, trainer.design, trainer.settings, rng).values
    weights = values[:, [genes.find(*ends) for ends in [(0, 8), (1, 8), (2, 8), (1, 9)]]]
    assert np.corrcoef(weights.T)[0, 1:] == pytest.approx([-coherence, 0, 0], abs=0.04)
    assert (weights.mean(), weights.var()) == pytest.approx((2, 3), rel=0.04)


def test_networks_grow_loops_and_species(start):
    settings = quick(
        hidden=0,
        search="mutation",
        species=0,
        compatibility_threshold=2,
        add_neuron=0.5,
        add_connection=0.8,
    )
    trainer = start(settings)
    metrics = [trainer.advance().metrics for _generation in range(25)]
    assert metrics[0]["neurons"] == 10
    assert trainer.genomes.present[:, trainer.genes.pre == NEURON].sum(axis=1).max() > 4
    assert max(record["species"] for record in metrics) > 1
    population = express(trainer.genomes, trainer.genes, trainer.design, settings, trainer.scaling)
    assert any(map(has_cycle, layers_of(population)))


def test_the_thresholds_published_range_matters_under_the_defaults(start):
    def species(threshold):
        return len(start(sw.NEAT(species=0, compatibility_threshold=threshold)).species)

    assert species(2) > 10 * species(4)


def test_large_networks_mutate_at_their_own_rates(start):
    trainer = start(quick(hidden=0, large_network=11, add_neuron=1.0, add_neuron_large=0.0))
    for _generation in range(8):
        trainer.advance()
    assert trainer.genomes.present[:, trainer.genes.pre == NEURON].sum(axis=1).max() == 12 - 8


@pytest.mark.parametrize("search", ["distribution", "mutation"])
def test_the_best_network_lives_on(start, search):
    trainer = start(quick(search=search, species=0, champion="fitness", elitism=1))
    for _generation in range(6):
        trainer.advance()
        best = np.sort(trainer.agent().network.layers[0].weights)
        population = express(
            trainer.genomes, trainer.genes, trainer.design, trainer.settings, trainer.scaling
        )
        assert any(np.array_equal(np.sort(layer.weights), best) for layer in layers_of(population))


def test_racing_spends_its_episodes_on_the_best_of_each_species():
    class Known(EnvironmentTask):
        def play(self, networks, seeds):
            assert (seeds == seeds[0]).all()
            return np.tile(networks[:, None], seeds.shape[1]), np.full(seeds.shape, 3)

    skill, membership = np.arange(16.0), np.arange(16) // 8
    with Known(Source(task="CartPole-v1"), threads=1) as task:
        scoring = task.training_round(16, Sampling(8, True, None), 0, 0)
        standings = fitness.race(skill, membership, np.zeros(16), *scoring, sw.NEAT(survival=0.2))
    assert standings.fitness.tolist() == skill.tolist()
    assert standings.ranking[:8].tolist() == [15, 14, 7, 6, 13, 12, 5, 4]
    assert (standings.episodes, standings.steps) == (16 * 2 + 8 * 2 + 4 * 4, 64 * 3)
